"""Each queue's gauges, which only the leader exports."""

from collections.abc import Iterator, Mapping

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

_Series = tuple[str, tuple[str, ...]]


class QueueMetrics:
    def __init__(self, handle: Handle) -> None:
        self.reclaimed = handle.metrics.counter(
            f"{_PREFIX}reclaimed_pods_total", "Pods evicted from the queue for another.", ["queue"]
        )
        self._gauges = {
            name: handle.metrics.gauge(_PREFIX + name, text, labels)
            for texts, labels in ((_BY_RESOURCE, ["queue", "resource"]), (_BY_QUEUE, ["queue"]))
            for name, text in texts.items()
        }
        self._values: dict[_Series, float] = {}
        self._names: set[str] = set()

    def update(self, reports: Mapping[str, QueueReport]) -> None:
        values = {series: value for each in reports.values() for series, value in _series(each)}
        for name, labels in self._values.keys() - values.keys():
            self._gauges[name].remove(*labels)
        for (name, labels), value in values.items() - self._values.items():
            self._gauges[name].labels(*labels).set(value)
        for name in reports.keys() - self._names:
            self.reclaimed.labels(name)  # from 0, or a rate would miss the first
        self._values, self._names = values, set(reports)


def _series(report: QueueReport) -> Iterator[tuple[_Series, float]]:
    yield ("waiting_jobs", (report.name,)), report.waiting_jobs
    yield ("queue_ready", (report.name,)), not report.problem
    for name in _BY_RESOURCE:
        amounts = _unmet(report) if name == "unmet_guarantee" else getattr(report, name)
        for resource, amount in list(amounts.items())[:_MAX_RESOURCES]:
            yield (name, (report.name, resource)), amount / 1000 if resource == "cpu" else amount


def _unmet(report: QueueReport) -> dict[str, float]:
    """Once one resource of the guarantee is used up, waiting pods are owed none of the others."""
    unused = {name: amount - report.used.get(name, 0) for name, amount in report.guaranteed.items()}
    named = covered(report.guaranteed, report.waiting)
    owed = named if all(unused[name] > 0 for name in named) else []
    return {name: min(unused[name], report.waiting[name]) if name in owed else 0 for name in unused}
