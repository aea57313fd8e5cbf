"""For a user who may not read the whole cluster: what the scheduler has written on the objects."""

from collections import defaultdict
from collections.abc import Iterable

from pyscheduler.framework import Pod
from pyscheduler.offline.manifests.skipped import note
from pyscheduler.offline.queues.standing import IN_NO_LINE, Standing
from pyscheduler.offline.tables.queue_tree import branches
from pyscheduler.offline.world.kinds import scheduled_condition
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.plugins.fair_share.admission import REFUSED
from pyscheduler.plugins.fair_share.naming import job_name, named_queue
from pyscheduler.plugins.fair_share.objects import CHARGED_TO
from pyscheduler.plugins.fair_share.report import JobReport, QueueReport
from pyscheduler.plugins.fair_share.status import report_from_status
from pyscheduler.plugins.fair_share.wording import place_in

_NO_STATUS = "no Queue of pyscheduler.io has this name, so its numbers are not published"


def published_queues(queues: Iterable[Manifest], pods: Iterable[Manifest]) -> Standing:
    """The numbers are from the Queues' status, and the jobs are those of these pods."""
    reports = {each.name: each for each in map(report_from_status, queues)}
    jobs, refused = defaultdict[str, dict[str, JobReport]](dict), []
    for manifest in pods:
        pod, condition = Pod.from_dict(manifest), scheduled_condition(manifest)
        place, queue = _place_and_queue(pod, condition.get("message", ""))
        if condition.get("reason") == REFUSED:
            refused.append(pod.key)
        elif queue and not pod.terminating:
            name = job_name(pod)
            _add(jobs[queue].setdefault(name, JobReport(pod.namespace, name)), pod, place)
    for name, own in jobs.items():
        report = reports.setdefault(name, QueueReport(name, problem=_NO_STATUS))
        report.jobs = sorted(own.values(), key=lambda job: (job.waiting > 0, job.place or 0))
    in_order = [queue for queue, _ in branches(list(reports.values()))]
    return Standing(in_order, note(IN_NO_LINE, refused))


def _place_and_queue(pod: Pod, message: str) -> tuple[int | None, str]:
    if pod.spec.node_name:
        return None, pod.annotations.get(CHARGED_TO, "")
    return place_in(message) or (None, named_queue(pod))


def _add(job: JobReport, pod: Pod, place: int | None) -> None:
    if pod.spec.node_name:
        job.running += 1
    else:
        job.waiting += 1
        job.place = min(filter(None, [job.place, place]), default=None)
    amounts = job.used if pod.spec.node_name else job.asked
    for resource, amount in pod.requests.items():
        amounts[resource] = amounts.get(resource, 0) + amount
