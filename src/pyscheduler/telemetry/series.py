"""Counters and histograms for the scheduling loop, which updates some fifty of them per pod.

prometheus_client's own take a lock and scan their buckets on each update, which came to a tenth
of a cycle. These take none, and are converted when scraped. Only the client's have a second writer,
the elector's thread, where a race could at worst miss one request.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

_LabelValues = str | tuple[str, ...]


class Count:
    __slots__ = ("value",)

    def __init__(self) -> None:
        self.value = 0

    def inc(self, amount: int = 1) -> None:
        self.value += amount


class Distribution:
    __slots__ = ("_bounds", "counts", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self._bounds, value)] += 1
        self.total += value


class Counts(dict[_LabelValues, Count]):
    """A counter or a gauge. Index it by label values."""

    __hash__ = object.__hash__  # type: ignore[assignment]  # a registry keeps it in a dict

    def __init__(
        self, name: str, documentation: str, labels: Sequence[str], *, is_gauge: bool = False
    ) -> None:
        kind = GaugeMetricFamily if is_gauge else CounterMetricFamily
        self._new_family = partial(kind, name, documentation, labels=labels)

    def __missing__(self, values: _LabelValues) -> Count:
        return self.setdefault(values, Count())

    def collect(self) -> Iterator[Any]:
        family = self._new_family()
        for values, count in self.copy().items():
            family.add_metric(as_tuple(values), count.value)
        yield family


class Distributions(dict[_LabelValues, Distribution]):
    """A histogram. Index it by label values."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(
        self, name: str, documentation: str, labels: Sequence[str], bounds: Sequence[float]
    ) -> None:
        self._new_family = partial(HistogramMetricFamily, name, documentation, labels=labels)
        self._bounds = bounds

    def __missing__(self, values: _LabelValues) -> Distribution:
        return self.setdefault(values, Distribution(self._bounds))

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = self._new_family()
        bounds = [*map(floatToGoString, self._bounds), "+Inf"]
        for values, distribution in self.copy().items():
            buckets = list(zip(bounds, accumulate(distribution.counts.copy()), strict=True))
            family.add_metric(as_tuple(values), buckets, distribution.total)
        yield family


def as_tuple(values: _LabelValues) -> tuple[str, ...]:
    return tuple(map(str, (values,) if isinstance(values, str) else values))
