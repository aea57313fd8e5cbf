"""For a user who may not read the whole cluster: what the scheduler has written on the objects."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime

from pyscheduler.framework import Pod
from pyscheduler.offline.manifests.queue_labels import QueueLabels, charged_queue
from pyscheduler.offline.manifests.skipped import note
from pyscheduler.offline.queues.overview import IN_NO_LINE, Overview
from pyscheduler.offline.tables.queue_tree import NOT_PUBLISHED, branches
from pyscheduler.offline.world.kinds import name_of, scheduled_condition
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.starts import told_start
from pyscheduler.plugins.fair_share.admission import REFUSED
from pyscheduler.plugins.fair_share.amounts import devices_or_all
from pyscheduler.plugins.fair_share.naming import job_name, named_queue
from pyscheduler.plugins.fair_share.report import JobReport, QueueReport
from pyscheduler.plugins.fair_share.status import report_from_status
from pyscheduler.plugins.fair_share.wording import place_in


def published_queues(
    queues: Iterable[Manifest], pods: Iterable[Manifest], sharing: Collection[str]
) -> Overview:
    """The numbers are from the Queues' status, and the jobs are those of these pods.

    `sharing` are the profiles that enable FairShare.
    """
    reports = _reports_of(queues)
    jobs, refused, staying = defaultdict[str, dict[str, JobReport]](dict), [], []
    for manifest in pods:
        pod, condition = Pod.from_dict(manifest), scheduled_condition(manifest)
        if condition.get("reason") == REFUSED:
            refused.append(pod.key)
            continue
        if not pod.terminating:
            staying.append(pod)
        place, queue = _place_and_queue(pod, condition.get("message", ""), sharing)
        if queue:
            name = job_name(pod)
            job = jobs[queue].setdefault(name, JobReport(pod.namespace, name))
            _add(job, pod, place, told_start(manifest))
    for name, own in jobs.items():
        report = reports.setdefault(name, QueueReport(name, problem=NOT_PUBLISHED))
        report.jobs = sorted(own.values(), key=lambda j: (j.waiting > 0, j.place or 0, j.name))
        report.resource = report.resource or _main_resource(report.jobs)
    in_order = [queue for queue, _ in branches(list(reports.values()))]
    strays = QueueLabels(()).stray_notes(staying, sharing)
    return Overview(in_order, note(IN_NO_LINE, refused) + strays)


def _reports_of(queues: Iterable[Manifest]) -> dict[str, QueueReport]:
    """As in the scheduler's tree: oldest first, and one with no way to the top stands alone."""
    by_age = sorted(queues, key=lambda q: (q["metadata"].get("creationTimestamp", ""), name_of(q)))
    reports = {each.name: each for each in map(report_from_status, by_age)}
    for each in [each for each in reports.values() if _is_cut_off(each, reports)]:
        each.parent = ""
    return reports


def _is_cut_off(queue: QueueReport, reports: Mapping[str, QueueReport]) -> bool:
    seen, above = {queue.name}, queue.parent
    while above in reports and above not in seen:
        seen.add(above)
        above = reports[above].parent
    # An unlisted ancestor may be Volcano's or KAI's. If it is missing, the status says so.
    return above in seen or bool(above and queue.problem)


def _place_and_queue(pod: Pod, message: str, sharing: Collection[str]) -> tuple[int | None, str]:
    """No queue for a pod that neither runs nor waits in one."""
    is_shared = pod.spec.scheduler_name in sharing
    if pod.spec.node_name:
        return None, charged_queue(pod) or (named_queue(pod) if is_shared else "")
    if not is_shared or pod.terminating or pod.spec.scheduling_gates:
        return None, ""
    return place_in(message) or (None, named_queue(pod))


def _add(job: JobReport, pod: Pod, place: int | None, start: datetime | None) -> None:
    if pod.spec.node_name:
        job.running += 1
    else:
        job.waiting += 1
        job.place = min(filter(None, [job.place, place]), default=None)
        job.expected_start = min(filter(None, [job.expected_start, start]), default=None)
    amounts = job.used if pod.spec.node_name else job.asked
    for resource, amount in {**pod.requests, "pods": 1}.items():
        if amount:
            amounts[resource] = amounts.get(resource, 0) + amount


def _main_resource(jobs: Sequence[JobReport]) -> str:
    names = devices_or_all({name for job in jobs for name in (*job.used, *job.asked)})
    return "cpu" if "cpu" in names else names[0]
