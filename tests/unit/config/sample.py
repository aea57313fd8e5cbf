"""A small catalog, and ways to load a few lines of configuration against it."""

from typing import Annotated, Any, Literal

import msgspec
import pytest

from pyscheduler.config import (
    ArgsError,
    Catalog,
    ConfigError,
    Duration,
    PluginArgs,
    PluginSpec,
    parse,
)
from pyscheduler.model.podspec import NodeAffinityTerms

HEADER = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"


class Weighted(PluginArgs):
    name: str
    weight: Annotated[int, msgspec.Meta(ge=0, le=100)] = 1


class Strategy(PluginArgs):
    type: Literal["LeastAllocated", "MostAllocated"]
    resources: tuple[Weighted, ...] = ()


class FitArgs(PluginArgs):
    ignored_resources: tuple[str, ...] = ()
    scoring_strategy: Strategy = Strategy("LeastAllocated")

    def __post_init__(self):
        for index, resource in enumerate(self.scoring_strategy.resources):
            if resource.name == "pods":
                raise ArgsError(f"scoringStrategy.resources[{index}].name", "cannot be scored")


class AffinityArgs(PluginArgs):
    added_affinity: NodeAffinityTerms | None = None


class SortArgs(PluginArgs):
    reverse: bool = False


class ProbeArgs(PluginArgs):
    address: str
    interval: Duration = Duration(30)
    extra: dict[str, Any] = msgspec.field(default_factory=dict)


def spec(points, args=None, idle=""):
    return PluginSpec(frozenset(points.split()), args, frozenset(idle.split()))


CATALOG = Catalog(
    {
        "PrioritySort": spec("queueSort"),
        "TaintToleration": spec("filter score", idle="preScore"),
        "NodeAffinity": spec("preFilter filter score", AffinityArgs),
        "NodeResourcesFit": spec("preFilter filter score", FitArgs),
        "PodTopologySpread": spec("filter score"),
        "DefaultBinder": spec("bind"),
        "AgeSort": spec("queueSort", SortArgs),
        "Extra": spec("filter score"),
        "Probe": spec("score", ProbeArgs),
    },
    lambda _: [
        ("PrioritySort", 0),
        ("TaintToleration", 3),
        ("NodeAffinity", 2),
        ("NodeResourcesFit", 1),
        ("PodTopologySpread", 2),
        ("DefaultBinder", 0),
    ],
)


def loaded(body):
    return parse(HEADER + body, "c.yaml", CATALOG)


def profile(fields):
    return loaded(f"profiles: [{{{fields}}}]").profiles[0]


def refusal(data):
    with pytest.raises(ConfigError) as caught:
        parse(data, "c.yaml", CATALOG)
    return str(caught.value)
