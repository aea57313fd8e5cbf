"""The scheduler's metrics, with kube-scheduler's names, labels and buckets."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client import disable_created_metrics as _disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from pyscheduler.telemetry.series import Counts, Distribution, Distributions, as_tuple

M = TypeVar("M", Counter, Gauge, Histogram)

_disable_created_metrics()  # type: ignore[no-untyped-call]


def exponential_buckets(start: float, factor: float, count: int) -> list[float]:
    # Multiplied step by step, as Go does, so that the `le` labels are the same text.
    buckets = [start]
    while len(buckets) < count:
        buckets.append(buckets[-1] * factor)
    return buckets


@dataclass(eq=False)
class _ReadOnScrape(Collector):
    name: str
    documentation: str
    labels: Sequence[str]
    read: Callable[[], Mapping[Any, float]]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily(self.name, self.documentation, labels=self.labels)
        for label_values, value in self.read().items():
            family.add_metric(as_tuple(label_values), value)
        yield family


class PluginMetrics:
    """Makes metrics on `/metrics`. Asking again, from any profile, gives the same one."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = registry
        self._made: dict[tuple[object, ...], Any] = {}
        self._readers: dict[str, list[Callable[[], Mapping[Any, float]]]] = {}

    def counter(self, name: str, documentation: str, labels: Sequence[str] = ()) -> Counter:
        return self._make(Counter, name, documentation, labels)

    def gauge(self, name: str, documentation: str, labels: Sequence[str] = ()) -> Gauge:
        return self._make(Gauge, name, documentation, labels)

    def histogram(
        self,
        name: str,
        documentation: str,
        labels: Sequence[str] = (),
        buckets: Sequence[float] = Histogram.DEFAULT_BUCKETS,
    ) -> Histogram:
        return self._make(Histogram, name, documentation, labels, buckets=buckets)

    @contextmanager
    def read_on_scrape(
        self,
        name: str,
        documentation: str,
        labels: Sequence[str],
        read: Callable[[], Mapping[Any, float]],
    ) -> Iterator[None]:
        """A gauge for as long as the block lasts. `read` runs on the server's thread."""

        def read_all() -> Mapping[Any, float]:
            return ChainMap(*(dict(each()) for each in readers.copy()))

        is_new, readers = name not in self._readers, self._readers.setdefault(name, [])
        if is_new:
            self._registry.register(_ReadOnScrape(name, documentation, labels, read_all))
        readers.append(read)
        try:
            yield
        finally:
            readers.remove(read)

    def _make(
        self, kind: type[M], name: str, documentation: str, labels: Sequence[str], **options: Any
    ) -> M:
        key = (kind, name, *labels)
        if key not in self._made:
            self._made[key] = kind(name, documentation, labels, registry=self._registry, **options)
        metric: M = self._made[key]
        return metric


class Metrics:
    def __init__(self, registry: CollectorRegistry | None = None) -> None:
        self.registry = registry or CollectorRegistry()
        self.for_plugins = PluginMetrics(self.registry)
        seconds, short, tiny = (0.001, 2, 15), (0.0001, 2, 12), (0.00001, 1.5, 20)

        self.attempts = self._counters(
            "schedule_attempts_total", "Attempts to schedule pods, by result.", "result", "profile"
        )
        self.attempt_duration = self._histograms(
            "scheduling_attempt_duration_seconds",
            "Time of an attempt, from the start of its cycle to the end of its binding.",
            seconds,
            ["result", "profile"],
        )
        self.algorithm_duration = self._histogram(
            "scheduling_algorithm_duration_seconds", "Time taken to choose a node.", seconds
        )
        self.pod_attempts = self._histogram(
            "pod_scheduling_attempts", "Attempts that a pod took to be scheduled.", (1, 2, 5)
        )
        self.pod_duration = self._histograms(
            "pod_scheduling_sli_duration_seconds",
            "Time from a pod first entering the active queue to its binding.",
            (0.01, 2, 20),
            ["attempts"],
        )
        self.incoming_pods = self._counters(
            "queue_incoming_pods_total", "Pods added to a queue, by event.", "queue", "event"
        )
        self.incoming_entities = self._counters(
            "queue_incoming_entities_total",
            "Lone pods and gangs added to a queue, by event.",
            *("queue", "event", "type"),
        )
        self.scheduled_after_flush = self._counters(
            "pod_scheduled_after_flush_total", "Pods that fitted, though no event had woken them."
        )[()]
        self.declined_pods = self._counters(
            "queue_declined_pods_total", "Parked pods that an event left parked.", "event"
        )
        self.unschedulable_pods = self._counters(
            "unschedulable_pods",
            "Pods that a plugin gates, or whose last attempt it rejected.",
            "plugin",
            "profile",
            is_gauge=True,
        )
        self.point_duration = self._histograms(
            "framework_extension_point_duration_seconds",
            "Time taken by all plugins of an extension point.",
            short,
            ["extension_point", "status", "profile"],
        )
        self.event_duration = self._histograms(
            "event_handling_duration_seconds", "Time taken to handle an event.", short, ["event"]
        )
        self.plugin_duration = self._histograms(
            "plugin_execution_duration_seconds",
            "Time taken by a plugin at an extension point, for one call in ten.",
            tiny,
            ["plugin", "extension_point", "status"],
        )
        self.hint_duration = self._histograms(
            "queueing_hint_execution_duration_seconds",
            "Time taken by a queueing hint.",
            tiny,
            ["plugin", "event", "hint"],
        )
        self.evaluations = self._counters(
            "plugin_evaluation_total",
            "Evaluations by a plugin: per pod at PreFilter and PreScore, per node at the others.",
            "plugin",
            "extension_point",
            "profile",
        )
        self.replica_cycles = self._counters(
            "replica_cycles_total",
            "Searches for a node that reused plugins' answers from an earlier replica.",
            "profile",
        )
        self.permit_wait = self._histograms(
            "permit_wait_duration_seconds", "Time that pods waited at Permit.", seconds, ["result"]
        )
        self.gang_attempts = self._counters(
            "podgroup_schedule_attempts_total", "Attempts at gangs, by result.", "result", "profile"
        )
        self.gang_attempt_duration = self._histograms(
            "podgroup_scheduling_attempt_duration_seconds",
            "Time of a gang's cycle, with its search for victims.",
            seconds,
            ["result", "profile"],
        )
        self.gang_algorithm_duration = self._histogram(
            "podgroup_scheduling_algorithm_duration_seconds",
            "Time taken to look for a gang's nodes in free room.",
            seconds,
        )
        self.gang_wait = self._histogram(
            "podgroup_wait_duration_seconds",
            "Time from a gang entering the queue to its start.",
            (0.01, 2, 26),
        )
        self.gang_preemptions = self._counters(
            "workload_preemption_attempts_total", "Searches for a gang's victims.", "result"
        )
        self.gang_victims = self._histogram(
            "workload_preemption_victims", "Victims chosen for a gang.", (1, 2, 11)
        )
        self.gangs_disrupted = self._histograms(
            "preemption_workload_disruptions",
            "Gangs that a preemption took members from, if any.",
            (1, 2, 11),
            ["preemptor"],
        )
        self.budget_violations = self._counters(
            "preemption_pdb_violations_total", "Victims beyond a disruption budget.", "preemptor"
        )
        self.victim_search_duration = self._histograms(
            "preemption_evaluation_duration_seconds",
            "Time taken by a search for victims.",
            (0.001, 2, 16),
            ["preemptor", "result"],
        )
        self.eviction_duration = self._histograms(
            "preemption_execution_duration_seconds",
            "Time taken by a round of evictions.",
            (0.001, 2, 16),
            ["preemptor", "result"],
        )
        self.gc_pauses = self._histogram(
            "gc_pause_seconds", "Time for which a garbage collection stopped all work.", seconds
        )
        self.slow_hooks = self._counters(
            "plugin_slow_hooks_total",
            "Synchronous hooks that held up the scheduler for long.",
            "plugin",
            "extension_point",
        )

    def read_on_scrape(
        self,
        name: str,
        documentation: str,
        labels: str | tuple[str, ...],
        read: Callable[[], Mapping[Any, float]],
    ) -> None:
        """A gauge that costs nothing between scrapes. `read` runs on the server's thread."""
        gauge = _ReadOnScrape(f"scheduler_{name}", documentation, as_tuple(labels), read)
        self.registry.register(gauge)

    def _counters(
        self, name: str, documentation: str, *labels: str, is_gauge: bool = False
    ) -> Counts:
        counts = Counts(f"scheduler_{name}", documentation, labels, is_gauge=is_gauge)
        self.registry.register(counts)
        return counts

    def _histogram(
        self, name: str, documentation: str, buckets: tuple[float, float, int]
    ) -> Distribution:
        return self._histograms(name, documentation, buckets, ())[()]

    def _histograms(
        self,
        name: str,
        documentation: str,
        buckets: tuple[float, float, int],
        labels: Sequence[str],
    ) -> Distributions:
        bounds = exponential_buckets(*buckets)
        distributions = Distributions(f"scheduler_{name}", documentation, labels, bounds)
        self.registry.register(distributions)
        return distributions
