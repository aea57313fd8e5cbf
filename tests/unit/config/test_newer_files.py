"""Configurations that were written for kube-scheduler 1.35 to 1.37, with the real plugins."""

import json

import pytest

from pyscheduler.config import POINTS, ConfigError, parse
from pyscheduler.framework import Plugin, Status
from pyscheduler.loader import with_built_ins
from pyscheduler.model.versions import NEWEST
from pyscheduler.testing import InProcessScheduler, make_node, make_pod
from tests.support.batch import bound, evicted, gang, gpu_pod, slots

HEADER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
CATALOG = with_built_ins([]).catalog
GANGS, OURS = "GangScheduling", "Coscheduling"


def listed(*enabled, without=()):
    return {"enabled": [{"name": n} for n in enabled], "disabled": [{"name": n} for n in without]}


def config(**plugins):
    return {"profiles": [{"plugins": plugins}]}


def load(**plugins):
    return parse(json.dumps(HEADER | config(**plugins)), "c.json", CATALOG)


@pytest.mark.parametrize(
    ("plugins", "is_on"),
    [
        ({"multiPoint": listed(GANGS)}, True),
        ({"permit": listed(GANGS)}, True),
        ({"preEnqueue": listed(GANGS)}, True),
        ({"multiPoint": listed(GANGS, without=[OURS])}, True),
        ({"multiPoint": listed(GANGS, OURS, without=["PrioritySort"])}, True),
        ({"multiPoint": listed(OURS, without=["PrioritySort", GANGS])}, True),
        ({"permit": listed(OURS, without=[GANGS])}, True),
        ({"multiPoint": listed(without=[GANGS])}, False),
        ({"multiPoint": listed(GANGS), "permit": listed(without=[GANGS])}, False),
    ],
)
def test_gang_scheduling_is_served_by_our_gangs(plugins, is_on):
    assert load(**plugins).warnings == ()
    with InProcessScheduler(config=config(**plugins)) as scheduler:
        scheduler.add(*slots("a"), *gang("g", 2))
        scheduler.advance(1)
        assert len(bound(scheduler)) == (0 if is_on else 1)
        scheduler.add(*slots("b"))
        scheduler.advance(20)
        assert len(bound(scheduler)) == 2


def test_gang_scheduling_leaves_the_queues_order_alone_and_runs_once():
    (alone,) = load(multiPoint=listed(GANGS)).profiles
    (both,) = load(multiPoint=listed(GANGS, OURS, without=["PrioritySort"])).profiles

    assert (alone.plugins["queueSort"], alone.plugins["permit"]) == (("PrioritySort",), (OURS,))
    assert (both.plugins["queueSort"], both.plugins["permit"]) == ((OURS,), (OURS,))
    with pytest.raises(ConfigError, match="GangScheduling does not run at queueSort"):
        load(queueSort=listed(GANGS))


@pytest.mark.parametrize("name", [GANGS, "PodGroupPodsCount"])
def test_a_users_plugin_keeps_a_name_that_upstream_has_taken(name):
    own = type(
        name, (Plugin,), {"filter": lambda self, state, pod, node: Status.unschedulable("mine")}
    )

    with InProcessScheduler(own, config=config(filter=listed(name))) as scheduler:
        scheduler.add(make_node("a"), make_pod("p"))
        assert "1 mine" in scheduler.message("p")


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("TopologyPlacementGenerator", "placementGenerate"),
        ("PodGroupPodsCount", "placementScore"),
        ("DeferredPodScheduling", "filter"),
    ],
)
def test_a_plugin_that_we_lack_is_refused_by_name_unless_it_is_disabled(name, point):
    for key in (point, "multiPoint"):
        with pytest.raises(ConfigError, match=f'"{name}", but pyscheduler does not implement it'):
            load(**{key: listed(name)})
        disabled = load(**{key: listed(without=[name])})
        assert (disabled, disabled.warnings) == (load(), ())


def test_what_changes_nothing_at_a_gangs_points_gets_a_warning():
    configuration = load(
        placementScore=listed("NodeResourcesFit"),
        postFilter=listed(without=["DynamicResources"]),
        podGroupPostFilter=listed("DynamicResources", "DefaultPreemption"),
    )

    assert [each.split(": ", 2)[2] for each in configuration.warnings] == [
        "has no effect: a gang takes the first placement that fits",
        "has no effect unless DynamicResources is at postFilter too",
    ]


@pytest.mark.parametrize("point", ["placementGenerate", "placementScore", "podGroupPostFilter"])
def test_other_plugins_do_not_run_at_a_gangs_points(point):
    with pytest.raises(ConfigError, match=f"NodeName does not run at {point}"):
        load(**{point: listed("NodeName")})


@pytest.mark.parametrize(
    ("at_point", "victims"),
    [
        (listed(), 2),
        (listed(without=["DefaultPreemption"]), 0),
        (listed(without=["*"]), 0),
        (listed("DefaultPreemption", without=["*"]), 2),
    ],
)
def test_pod_group_post_filter_says_whether_gangs_preempt(at_point, victims):
    plugins = config(multiPoint=listed(GANGS), podGroupPostFilter=at_point)
    with InProcessScheduler(config=plugins, graceful_deletion=True) as scheduler:
        scheduler.add(*slots("a", "b", "c"), *(gpu_pod(f"on-{n}", node=n) for n in "abc"))
        scheduler.add(*gang("g", 2, priority=10))
        scheduler.advance(1)
        assert len(evicted(scheduler)) == victims

        scheduler.add(gpu_pod("lone", priority=5))
        scheduler.advance(1)
        assert len(evicted(scheduler)) == victims + 1


def test_what_configz_serves_loads_again():
    first = load(multiPoint=listed(GANGS), podGroupPostFilter=listed(without=["*"]))

    assert parse(json.dumps({"componentconfig": first.redacted()}), "configz", CATALOG) == first


# kube-scheduler 1.37's default profile, with the points at which each plugin runs there.
UPSTREAM = {
    "SchedulingGates": "preEnqueue",
    "PrioritySort": "queueSort",
    "NodeName": "preFilter filter",
    "NodeUnschedulable": "preFilter filter",
    "TaintToleration": "preFilter filter preScore score",
    "NodeAffinity": "preFilter filter preScore score",
    "NodePorts": "preFilter filter",
    "NodeResourcesFit": "preFilter filter preScore score placementScore",
    "VolumeRestrictions": "preFilter filter",
    "NodeVolumeLimits": "preFilter filter",
    "VolumeBinding": "preFilter filter preScore score reserve preBind",
    "VolumeZone": "preFilter filter",
    "PodTopologySpread": "preFilter filter preScore score",
    "InterPodAffinity": "preFilter filter preScore score",
    "DynamicResources": (
        "preEnqueue preFilter filter postFilter podGroupPostFilter score reserve preBind"
    ),
    "DefaultPreemption": "preEnqueue postFilter podGroupPostFilter",
    "NodeResourcesBalancedAllocation": "preScore score",
    "ImageLocality": "score",
    "DefaultBinder": "bind",
    "NodeDeclaredFeatures": "preFilter filter",
}
WEIGHTS = {"TaintToleration": 3} | dict.fromkeys(
    ["NodeAffinity", "PodTopologySpread", "InterPodAffinity", "DynamicResources"], 2
)
NEW_ARGS = {
    "DynamicResources": {"filterTimeout": "10s", "bindingTimeout": "10m0s"},
    "VolumeBinding": {"shape": [{"utilization": 0, "score": 10}, {"utilization": 100, "score": 0}]},
}


@pytest.mark.parametrize("gated", [[], [GANGS]])
def test_a_dump_of_1_37_has_our_default_plugins_for_1_37(gated):
    enabled = [{"name": name, "weight": WEIGHTS.get(name, 0)} for name in [*UPSTREAM, *gated]]
    empty = {
        key: {} for key in (*POINTS, "placementGenerate", "placementScore", "podGroupPostFilter")
    }
    profile = {
        "plugins": empty | {"multiPoint": {"enabled": enabled}},
        "pluginConfig": [
            {"name": name, "args": HEADER | {"kind": f"{name}Args"} | args}
            for name, args in NEW_ARGS.items()
        ],
    }

    dumped = parse(json.dumps(HEADER | {"profiles": [profile]}), "dump", CATALOG)

    (theirs,), (ours,) = (
        each.following(NEWEST).profiles for each in (dumped, load(multiPoint=listed(*gated)))
    )
    assert (theirs.plugins, theirs.weights, dumped.warnings) == (ours.plugins, ours.weights, ())


def test_each_plugin_may_be_enabled_wherever_1_37_has_it():
    points = {point for listing in UPSTREAM.values() for point in listing.split()}
    spelt_out = {
        point: listed(*(name for name in UPSTREAM if point in UPSTREAM[name].split()))
        for point in points
    }

    (profile,) = load(multiPoint=listed(without=["*"]), **spelt_out).profiles

    (default,) = load().following(NEWEST).profiles
    # Ours has a preScore too, which only skips a score that would be 0.
    pre_score = tuple(name for name in default.plugins["preScore"] if name != "DynamicResources")
    assert profile.plugins == default.plugins | {"preScore": pre_score}


def test_a_users_node_declared_features_hides_ours_and_runs_only_where_enabled():
    class NodeDeclaredFeatures(Plugin):
        def score(self, state, pod, node):
            return 0

    catalog = with_built_ins([NodeDeclaredFeatures]).catalog

    def points(**plugins):
        loaded = parse(json.dumps(HEADER | config(**plugins)), "c", catalog).following(NEWEST)
        (warning,) = loaded.warnings
        assert "hides the built-in NodeDeclaredFeatures" in warning
        (profile,) = loaded.profiles
        return [point for point in POINTS if "NodeDeclaredFeatures" in profile.plugins[point]]

    assert points() == []
    assert points(multiPoint=listed("NodeDeclaredFeatures")) == ["score"]
