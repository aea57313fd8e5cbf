"""Fills in the reports from the accounts."""

import math
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from pyscheduler.plugins.fair_share.amounts import Amounts
from pyscheduler.plugins.fair_share.jobs import Charge, Job
from pyscheduler.plugins.fair_share.messages import main_resource
from pyscheduler.plugins.fair_share.naming import job_name
from pyscheduler.plugins.fair_share.report import JobReport, QueueReport
from pyscheduler.plugins.fair_share.tree import Queue, Tree


def shown(tree: Tree) -> Iterator[Queue]:
    """A `default` that no one has created is left out while it is empty."""
    return (queue for queue in tree if queue.source or queue.running or queue.line)


def report_of(queue: Queue) -> QueueReport:
    """Without its jobs."""
    used, spec = queue.held(), queue.spec
    return QueueReport(
        queue.name,
        queue.parent.name if queue.parent else "",
        main_resource(queue, {*queue.guaranteed, *used, *queue.waiting} or spec.limit),
        spec.weight,
        _rounded(queue.guaranteed),
        _rounded(spec.limit),
        _rounded(queue.share),
        _rounded(used),
        _rounded(used.beyond(queue.guaranteed)),
        _rounded(queue.waiting),
        sum(len(each.line) for each in queue.subtree()),
        f"it takes no pods, since {queue.defect}" if queue.defect else queue.warning,
    )


def jobs_of(queue: Queue, start_of: Callable[[Job], float | None]) -> list[JobReport]:
    jobs: dict[tuple[str, str], JobReport] = {}

    def job_of(charge: Charge) -> JobReport:
        key = charge.pod.namespace, job_name(charge.pod)
        return jobs.setdefault(key, JobReport(*key))

    for charge in queue.running.values():
        job = job_of(charge)
        job.running += 1
        job.used = _rounded(Amounts.sum_of((job.used, charge.size.amounts)))
    for place, waiting in enumerate(queue.line, 1):
        start = start_of(waiting)
        for charge in waiting.waiting.values():
            job = job_of(charge)
            if start is not None:
                job.expected_start = job.expected_start or as_told(start)
            job.waiting, job.place = job.waiting + 1, job.place or place
            job.asked = _rounded(Amounts.sum_of((job.asked, charge.size.amounts)))
    return sorted(jobs.values(), key=lambda job: (job.place or 0, job.namespace, job.name))


def as_told(start: float) -> datetime:
    """In whole seconds, as in the pod's message."""
    return datetime.fromtimestamp(math.ceil(start), UTC)


def _rounded(amounts: Amounts) -> dict[str, float]:
    """A tenth of a device is kept as a binary fraction, which should not show."""
    return {name: round(amount, 4) for name, amount in amounts.items()}
