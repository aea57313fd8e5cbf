"""Nominated pods and trials: the filters, asked about a cluster that does not exist yet."""

import pytest

from pyscheduler.framework import Plugin, Pod, PostFilterResult, Status
from pyscheduler.testing import make_node, make_pod
from tests.support.engine import plugin


def nominee(name="nominee", **spec):
    pod = make_pod(name, **{"cpu": 4, "schedulerName": "other", **spec})
    return pod | {"status": {"nominatedNodeName": "a"}}


@pytest.mark.parametrize(("priority", "node"), [(4, None), (5, None), (6, "a")])
def test_room_is_left_for_any_schedulers_nominee_of_at_least_our_priority(start, priority, node):
    scheduler = start()
    scheduler.add(make_node("a"), nominee(priority=5), make_pod("p", cpu=1, priority=priority))
    assert scheduler.node_of("p") == node


@pytest.mark.parametrize(
    "end",
    [
        lambda s: s.delete("Pod", "nominee"),
        lambda s: s.patch("Pod", "nominee", {"status": {"nominatedNodeName": None}}),
        lambda s: s.patch("Pod", "nominee", {"status": {"nominatedNodeName": "b"}}),
        lambda s: s.patch("Pod", "nominee", {"spec": {"nodeName": "b"}}),
    ],
    ids=["deleted", "cleared", "moved", "bound elsewhere"],
)
def test_the_end_of_a_nomination_wakes_the_pods_that_it_kept_out(start, end):
    scheduler = start()
    scheduler.add(make_node("a"), nominee(), make_pod("p", cpu=1))
    assert scheduler.queue_of("p") == "unschedulable"
    end(scheduler)
    assert scheduler.node_of("p") == "a"


@pytest.mark.parametrize("hook", ["reserve", "permit", "pre_bind"])
def test_so_does_a_nominee_failing_on_its_node(start, hook):
    def refuse(state, pod, node_name):
        return Status.error() if pod.name == "nominee" else None

    gate = [Status.pending()]
    probe = plugin(
        "Probe",
        pre_enqueue=lambda pod: gate.pop() if gate else None,
        events=list,
        **{hook: refuse},
    )
    scheduler = start(probe)
    scheduler.add(make_node("a"), nominee(schedulerName="pyscheduler"), make_pod("p", cpu=1))
    assert (scheduler.queue_of("nominee"), scheduler.queue_of("p")) == ("gated", "unschedulable")
    handle = scheduler.plugin(probe).handle
    handle.activate(handle.nominated_pods("a"))
    scheduler.advance(0)
    assert scheduler.node_of("p") == "a"
    assert "nominatedNodeName" not in scheduler.get("Pod", "nominee")["status"]


def test_a_nominated_node_is_taken_unscored(start):
    scheduler = start(plugin("Probe", post_filter=lambda *_: PostFilterResult("a")))
    scheduler.add(make_node("a", cpu=1), make_pod("p", cpu=2))
    assert scheduler.get("Pod", "p")["status"]["nominatedNodeName"] == "a"
    scheduler.add(make_node("a", cpu=2), make_node("roomier", cpu=64))
    assert scheduler.node_of("p") == "a"


@pytest.mark.parametrize("form", ["filter", "filter_nodes"])
@pytest.mark.parametrize("refused", [[], ["nominee"], None])
def test_a_node_must_pass_with_and_without_its_nominees(start, form, refused):
    seen = []

    def check(state, pod, nodes):
        seen.append(state["added"])
        return Status.unschedulable("no") if state["added"] == refused else None

    probe = plugin(
        "Probe",
        pre_filter=lambda state, pod: state.update(added=[]),
        add_pod=lambda state, pod, other, node: state["added"].append(other.name),
        **{form: check},
    )
    scheduler = start(probe)
    scheduler.add(make_node("a"), nominee(cpu=1), make_pod("p"))
    assert scheduler.node_of("p") == ("a" if refused is None else None)
    if refused is None:
        assert sorted(seen) == [[], ["nominee"]]


class OneDevicePerNode(Plugin):
    """Runs `self.trial` from PostFilter."""

    def __init__(self):
        self.owners = self.handle.ledger("owners")

    def filter(self, state, pod, node):
        return Status.unschedulable("device taken") if node.name in self.owners else None

    def reserve(self, state, pod, node_name):
        self.owners[node_name] = pod.name
        return Status.unschedulable("changed my mind") if pod.name == "fickle" else None

    async def post_filter(self, state, pod, verdicts):
        with self.handle.what_if() as self.what_if:
            self.result = await self.trial(self.what_if)


@pytest.fixture
def trying(start):
    """Runs a trial on an empty node `a` and a full `b`, and checks that nothing is left of it."""

    def trying(trial):
        reserved = []
        scheduler = start(OneDevicePerNode, plugin("Other", reserve=lambda *_: reserved.append(1)))
        devices = scheduler.plugin(OneDevicePerNode)
        devices.trial = lambda what_if: trial(what_if, *devices.handle.node("b").pods)
        scheduler.add(*map(make_node, "ab"), make_pod("occupant", cpu=4, node="b"))
        scheduler.add(make_pod("trigger", cpu=9))
        assert (dict(devices.owners), reserved) == ({}, [])
        assert devices.handle.nodes.requested("cpu").tolist() == [0, 4000]
        return devices

    return trying


def member(name):
    from_api = make_pod(name, cpu=1)
    from_api["metadata"]["uid"] = name
    return Pod.from_dict(from_api)


def test_placements_and_removals_add_up(trying):
    async def trial(what_if, occupant):
        results = [await what_if.place(member("x")), await what_if.place(member("y"))]
        what_if.remove(occupant)
        return [*results, await what_if.place(member("y"))]

    full = Status.unschedulable("0/2 nodes are available: 1 Insufficient cpu, 1 device taken.")
    assert trying(trial).result == ["a", full, "b"]


def test_a_refused_placement_leaves_no_trace_in_the_trial(trying):
    async def trial(what_if, occupant):
        wishes = [("x", "b"), ("x", "z"), ("fickle", "a"), ("x", "a")]
        return [await what_if.place(member(name), node) for name, node in wishes]

    assert trying(trial).result == [
        Status.unschedulable("Insufficient cpu"),
        Status.unresolvable('node "z" not found'),
        Status.unschedulable("changed my mind"),
        "a",
    ]


def test_a_trial_that_raises_is_taken_back_and_cannot_be_used_again(trying, logged):
    async def trial(what_if, occupant):
        what_if.remove(occupant)
        await what_if.place(member("x"))
        raise ValueError("midway")

    ended = trying(trial).what_if
    assert "ValueError: midway" in logged()
    with pytest.raises(RuntimeError, match="has ended"):
        ended.remove(member("x"))
