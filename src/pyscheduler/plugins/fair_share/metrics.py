"""Each queue's gauges, which only the leader exports."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice

from pyscheduler.framework import Handle
from pyscheduler.plugins.fair_share.amounts import covered
from pyscheduler.plugins.fair_share.report import QueueReport

_PREFIX = "scheduler_fairshare_"
_BY_RESOURCE = {
    "guaranteed": "The guarantee that is in force.",
    "limit": "The most that the queue may use.",
    "share": "What the queue is owed now.",
    "used": "What the queue's pods hold on nodes.",
    "waiting": "What the queue's waiting pods ask for.",
    "unmet_guarantee": "The part of its guarantee that the queue waits for.",
}
_BY_QUEUE = {
    "waiting_jobs": "The lone pods and gangs that wait in the queue.",
    "queue_ready": "1, or 0 if the Queue has a problem.",
}
# Pods may ask for any number of made-up resources.
_MAX_RESOURCES = 16


class QueueMetrics:
    def __init__(self, handle: Handle) -> None:
        self.reclaimed = handle.metrics.counter(
            f"{_PREFIX}reclaimed_pods_total", "Pods evicted from the queue for another.", ["queue"]
        )
        self._metrics = handle.metrics
        self._reports: Mapping[str, QueueReport] = {}

    def update(self, reports: Mapping[str, QueueReport]) -> None:
        """A scrape reads them from its own thread, so they must not change."""
        for name in reports.keys() - self._reports.keys():
            self.reclaimed.labels(name)  # from 0, or a rate would miss the first
        self._reports = reports

    @contextmanager
    def exported(self) -> Iterator[None]:
        kinds = (
            (_BY_RESOURCE, ["queue", "resource"], self._by_resource),
            (_BY_QUEUE, ["queue"], self._by_queue),
        )
        with ExitStack() as stack:
            for texts, labels, read in kinds:
                for name, text in texts.items():
                    gauge = _PREFIX + name, text, labels, partial(read, name)
                    stack.enter_context(self._metrics.read_on_scrape(*gauge))
            yield

    def _by_queue(self, name: str) -> dict[tuple[str, ...], float]:
        return {
            (each.name,): each.waiting_jobs if name == "waiting_jobs" else not each.problem
            for each in self._reports.values()
        }

    def _by_resource(self, name: str) -> dict[tuple[str, ...], float]:
        values: dict[tuple[str, ...], float] = {}
        for report in self._reports.values():
            amounts = _unmet(report) if name == "unmet_guarantee" else getattr(report, name)
            for resource, amount in islice(amounts.items(), _MAX_RESOURCES):
                values[report.name, resource] = amount / 1000 if resource == "cpu" else amount
        return values


def _unmet(report: QueueReport) -> dict[str, float]:
    """Once one resource of the guarantee is used up, waiting pods are owed none of the others."""
    unused = {name: amount - report.used.get(name, 0) for name, amount in report.guaranteed.items()}
    named = covered(report.guaranteed, report.waiting)
    owed = named if all(unused[name] > 0 for name in named) else []
    return {name: min(unused[name], report.waiting[name]) if name in owed else 0 for name in unused}
