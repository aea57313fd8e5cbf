import pytest

from pyscheduler.framework import Plugin
from pyscheduler.plugins.fragmentation.census import Census, FreeGpus
from pyscheduler.testing import InProcessScheduler, make_node, make_pod
from tests.support.device_features import card, cut, end, offering, partitioned, share, taint_rule
from tests.support.devices import ask, attribute, claim, claimant, device_class, devices, gpus, user

GPU = "nvidia.com/gpu"
CLASS = "deviceclass.resource.kubernetes.io/gpu"


class Observer(Plugin):
    """For the pod `probe`, it counts inside a plan that has `probe` in place of the placed pod."""

    @property
    def census(self):
        return Census(self.handle.plugins_at("filter"))

    def free_by_node(self):
        return self.census.by_node(self.handle.nodes).free.tolist()

    async def post_filter(self, state, pod, verdicts):
        if pod.name == "probe":
            (mover,) = self.handle.nodes.pods()
            with self.handle.what_if() as plan:
                plan.remove(mover)
                self.in_plan = [self.free_by_node()]
                await plan.place(pod)
                self.in_plan.append(self.free_by_node())


@pytest.fixture
def scheduler():
    with InProcessScheduler(Observer) as scheduler:
        yield scheduler


def counted(scheduler):
    observer = scheduler.plugin(Observer)
    return observer.census.by_resource(observer.handle.nodes)


def gpu_node(name, count=8, **fields):
    return make_node(name, resources={GPU: count}, **fields)


def on(node, count=0, **fields):
    return make_pod(f"on-{node}", node=node, resources={GPU: count}, **fields)


def test_free_gpus_are_counted_by_the_largest_request_that_their_node_can_serve(scheduler):
    scheduler.add(*map(gpu_node, "abcd"), gpu_node("small", 3), make_node("plain"))
    scheduler.add(on("a", 5), on("b", 8), on("c", 1))

    assert counted(scheduler) == {GPU: FreeGpus(35, 21, {3: 6, 7: 7, 8: 8}, 0, 0, 0, 5, 2, 10)}
    observer = scheduler.plugin(Observer)
    total, free = observer.census.by_node(observer.handle.nodes)
    assert (total.tolist(), free.tolist()) == ([8, 8, 8, 8, 3, 0], [3, 0, 7, 8, 3, 0])


@pytest.mark.parametrize(
    ("node", "pod", "field"),
    [
        ({}, {"cpu": "3950m"}, "on_full_nodes"),
        ({}, {"memory": "16Gi"}, "on_full_nodes"),
        ({"pods": 1}, {}, "on_full_nodes"),
        ({"unschedulable": True}, {"cpu": 4}, "unavailable"),
        ({"taints": ["node.kubernetes.io/not-ready:NoSchedule"]}, {}, "unavailable"),
    ],
)
def test_gpus_on_a_node_that_takes_no_pod_serve_no_request(scheduler, node, pod, field):
    scheduler.add(gpu_node("a", **node), on("a", **pod))
    scheduler.add(gpu_node("b", 2, taints=[f"{GPU}=present:NoSchedule"]))

    figures = {field: 8, "scattered": 0 if field == "unavailable" else 8}
    expected = FreeGpus(10, 10, {2: 2}, nodes=2, whole_free_nodes=1, **figures)
    assert counted(scheduler) == {GPU: expected}


def test_a_node_is_whole_only_if_its_gpus_of_every_resource_are_free(scheduler):
    scheduler.add(make_node("a", resources={GPU: 2, "nvidia.com/mig-1g.5gb": 7, "x.io/nic": 1}))
    scheduler.add(on("a", 1))

    whole = {name: each.whole_free_nodes for name, each in counted(scheduler).items()}
    assert whole == {GPU: 0, "nvidia.com/mig-1g.5gb": 0}


def test_what_is_left_of_a_shared_card_serves_only_shares(scheduler):
    scheduler.add(make_node("a"), device_class(), offering("a", card(), card()))
    scheduler.add(*claimant("p", share("10Gi")))
    assert counted(scheduler) == {CLASS: FreeGpus(2, 1.75, {1: 1}, 0.75, nodes=1, scattered=1.75)}
    assert scheduler.plugin(Observer).free_by_node() == [1.75]

    end(scheduler, "p")
    assert counted(scheduler) == {CLASS: FreeGpus(2, 2, {2: 2}, nodes=1, whole_free_nodes=1)}


def test_overlapping_partitions_are_one_card(scheduler):
    scheduler.add(make_node("a"), device_class(), *partitioned("a", "gpu0", "gpu1"))
    scheduler.add(device_class("mig", f"{attribute('profile')} != 'whole'"))
    scheduler.add(*claimant("p", cut("quarter")))
    assert counted(scheduler) == {CLASS: FreeGpus(2, 1.75, {1: 1}, 0.75, nodes=1, scattered=1.75)}

    scheduler.add(*claimant("q", cut("whole")))
    assert counted(scheduler) == {CLASS: FreeGpus(2, 0.75, {}, 0.75, nodes=1, scattered=0.75)}


def test_a_card_of_several_classes_is_counted_under_the_widest(scheduler):
    scheduler.add(make_node("a"), devices("a", {"fast": True}, {"fast": False}))
    scheduler.add(device_class("fast-gpu", attribute("fast")))
    assert [each.total for each in counted(scheduler).values()] == [1]

    scheduler.add(device_class(), *claimant("p", ask(of="fast-gpu")))
    assert counted(scheduler) == {CLASS: FreeGpus(2, 1, {1: 1}, nodes=1, scattered=1)}


def test_a_class_and_the_extended_resource_that_it_serves_are_one(scheduler):
    scheduler.add(device_class(), device_class("cards", extendedResourceName=GPU))
    scheduler.add(make_node("by-claims"), gpus("by-claims", 4))
    scheduler.add(make_pod("p", resources={GPU: 1}))
    scheduler.add(gpu_node("by-both", 2), gpus("by-both", 2))

    expected = FreeGpus(6, 5, {2: 2, 3: 3}, nodes=2, whole_free_nodes=1, scattered=3)
    assert counted(scheduler) == {GPU: expected}


def test_cards_that_several_nodes_reach_are_counted_once(scheduler):
    scheduler.add(make_node("a"), make_node("b"), device_class(), gpus("rack", 4, allNodes=True))
    scheduler.add(*claimant("p"))

    assert counted(scheduler) == {CLASS: FreeGpus(4, 3, {3: 3})}
    assert scheduler.plugin(Observer).free_by_node() == [0, 0]


def test_tainted_devices_are_unavailable(scheduler):
    scheduler.add(make_node("a"), device_class(), gpus("a", 2))
    assert counted(scheduler)[CLASS].whole_free_nodes == 1

    scheduler.add(taint_rule(deviceSelector={"device": "a-0"}))
    assert counted(scheduler) == {
        CLASS: FreeGpus(2, 2, {1: 1}, unavailable=1, nodes=1, scattered=1)
    }


def test_the_counts_follow_a_plan_and_its_rollback(scheduler):
    scheduler.add(gpu_node("a"), on("a", 3, cpu=4))
    scheduler.add(device_class(), offering("a", card()))
    scheduler.add(claim("quarter", share("10Gi")), user("probe", "quarter", cpu=1))

    observer = scheduler.plugin(Observer)
    assert (observer.in_plan, observer.free_by_node()) == ([[9], [8.75]], [6])
