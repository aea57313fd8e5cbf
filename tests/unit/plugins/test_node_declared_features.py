import pytest

from pyscheduler.framework import KubernetesVersion
from pyscheduler.plugins import NodeDeclaredFeatures, default_plugins
from pyscheduler.testing import make_node, make_pod
from tests.support.engine import container, wakes

RESTART = "RestartAllContainersOnContainerExits"
HOST_NETWORK = "UserNamespacesHostNetworkSupport"
MOUNTS = "VolumeBindMountOptions"


def node(name, *features):
    manifest = make_node(name)
    manifest["status"]["declaredFeatures"] = features
    return manifest


def restarting(action="RestartAllContainers"):
    return [container("c", restartPolicyRules=[{"action": "Restart"}, {"action": action}])]


def mounting(*options):
    return [container("c", volumeMounts=[{"name": "v", "bindMountOptions": options}])]


@pytest.mark.parametrize(
    ("spec", "needs"),
    [
        ({"containers": restarting()}, {RESTART}),
        ({"initContainers": restarting()}, {RESTART}),
        ({"containers": restarting("Restart")}, set()),
        ({"hostNetwork": True, "hostUsers": False}, {HOST_NETWORK}),
        ({"hostNetwork": True}, set()),
        ({"hostNetwork": True, "hostUsers": True}, set()),
        ({"hostUsers": False}, set()),
        ({"containers": mounting("noexec")}, {MOUNTS}),
        ({"containers": mounting()}, set()),
        ({"containers": restarting(), "initContainers": mounting("nosuid")}, {RESTART, MOUNTS}),
    ],
)
def test_a_node_must_declare_all_that_the_pod_needs(start, spec, needs):
    every = (RESTART, HOST_NETWORK, MOUNTS)
    declared = {"none": (), "all": every, **{each.lower(): (each,) for each in every}}
    s = start(kubernetes_version="1.36")
    s.add(*(node(name, *features) for name, features in declared.items()), make_pod("p", **spec))
    assert s.attempts("p")[0].feasible == {n for n, has in declared.items() if needs <= set(has)}
    evaluations = s.metric("scheduler_plugin_evaluation_total", plugin="NodeDeclaredFeatures")
    assert bool(evaluations) == bool(needs)


@pytest.mark.parametrize(
    ("version", "plugins", "is_placed"),
    [("1.35", (), True), ("1.35", [NodeDeclaredFeatures], False), ("1.36", (), False)],
)
def test_it_is_on_by_default_from_1_36(start, version, plugins, is_placed):
    s = start(*plugins, kubernetes_version=version)
    s.add(node("a"), make_pod("p", containers=restarting()))
    assert bool(s.node_of("p")) == is_placed


@pytest.mark.parametrize(
    ("change", "woken"),
    [
        (node("a", RESTART), True),
        (node("b", MOUNTS, RESTART), True),
        (make_pod("p"), True),
        (node("a", MOUNTS), False),
        (node("b"), False),
        (make_pod("p", containers=restarting(), labels={"new": "label"}), False),
    ],
)
def test_hints(start, change, woken):
    s = start(kubernetes_version="1.37")
    s.add(node("a"), make_pod("p", containers=restarting()))
    reason = "node(s) didn't match Pod's required features"
    assert s.message("p") == f"0/1 nodes are available: 1 {reason}."
    assert wakes(s, change) == woken
    assert bool(s.node_of("p")) == woken


@pytest.mark.parametrize(
    ("version", "third_and_fourth", "last", "devices"),
    [
        ("1.34", ["NodeUnschedulable", "NodeName"], "DefaultBinder", 0),
        ("1.35", ["NodeUnschedulable", "NodeName"], "DefaultBinder", 2),
        ("1.36", ["NodeUnschedulable", "NodeName"], "NodeDeclaredFeatures", 2),
        ("1.37", ["NodeName", "NodeUnschedulable"], "NodeDeclaredFeatures", 2),
    ],
)
def test_each_version_s_default_plugins(version, third_and_fourth, last, devices):
    weights = dict(default_plugins(KubernetesVersion.nearest(version)))
    assert (list(weights)[2:4], list(weights)[-1]) == (third_and_fourth, last)
    assert (weights["DynamicResources"], weights["VolumeBinding"]) == (devices, 1)


def test_a_null_field_is_an_absent_one_as_in_a_rendered_chart(start):
    node, pod = make_node("a"), make_pod("p", hostNetwork=None)
    node["status"]["declaredFeatures"] = pod["spec"]["containers"][0]["volumeMounts"] = None
    s = start(kubernetes_version="1.36")
    s.add(node, pod)
    assert s.node_of("p") == "a"
