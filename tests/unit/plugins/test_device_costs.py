"""No pod's claims set the cost, the memory or the wait of other pods."""

import asyncio
import gc
from collections import Counter
from contextlib import closing

import pytest

from pyscheduler.plugins.dynamic_resources import demand, inventory
from pyscheduler.plugins.dynamic_resources.expressions import Expression, compiled
from pyscheduler.plugins.dynamic_resources.search import Candidate, Search
from pyscheduler.testing import InProcessScheduler, make_node, make_pod
from tests.support.batch import GROUP_LABEL, bound, pod_group
from tests.support.devices import (
    DRIVER,
    ask,
    attribute,
    claim,
    claimant,
    device_class,
    devices,
    given,
    gpus,
    user,
)
from tests.support.engine import wakes
from tests.support.work import CROWD, calls, hints_asked, takes

CLAIM, UUID = "ResourceClaim", attribute("uuid")
UNFINISHED = "still working out which devices can be allocated"
NIC = 'device.driver == "nic.example.com"'


def cluster(nodes=50):
    """Eight devices on each node, no two alike."""
    objects = [device_class()]
    for node in (f"n{number}" for number in range(nodes)):
        specs = ({"uuid": f"{node}-{n}", "index": n, "numa": n // 4} for n in range(8))
        objects += [make_node(node), devices(node, *specs)]
    return objects


def nics(name, count=1, **options):
    resource_slice = gpus(name, count, **options)
    resource_slice["spec"]["driver"] = "nic.example.com"
    return resource_slice


def costly(name, device="n49-7", namespace="default", **fields):
    """Only evaluating it for every device shows which one it accepts."""
    selector = f'[1, 2].all(a, [1, 2].all(b, {UUID}.endsWith("{device}"))) && "{name}" != ""'
    objects = [claim(name, ask(1, selector)), user(name, name, **fields)]
    for each in objects:
        each["metadata"]["namespace"] = namespace
    return objects


@pytest.fixture
def start(pyscheduler_in_process):
    def start(*objects, **options):
        compiled.cache_clear()
        scheduler = pyscheduler_in_process(**options)
        scheduler.add(*objects)
        return scheduler

    return start


@pytest.fixture
def slow(monkeypatch):
    """A selector with `all` takes 20 ms of virtual time for a device, so 8 s for 400 of them."""
    real = Expression.__init__

    def note_text(self, text):
        real(self, text)
        self.is_costly = ".all(" in text

    monkeypatch.setattr(Expression, "__init__", note_text)
    return takes(monkeypatch, Expression, "_evaluate", lambda self, _: 0.02 * self.is_costly)


def seconds_to_add(scheduler, *objects):
    before = scheduler.now()
    scheduler.add(*objects)
    return (scheduler.now() - before).total_seconds()


@pytest.mark.parametrize(("count", "namespaces"), [(1, 1), (100, 1), (100, 100)])
def test_other_pods_go_on_beside_costly_selectors(start, slow, count, namespaces):
    scheduler = start(*cluster())
    hogs = [each for n in range(count) for each in costly(f"c{n}", namespace=f"t{n % namespaces}")]
    assert seconds_to_add(scheduler, *hogs, make_pod("plain"), *claimant("gpu")) < 0.2
    assert scheduler.node_of("plain")
    assert scheduler.node_of("gpu")
    assert UNFINISHED in scheduler.message("t0/c0")
    for number in range(5):
        scheduler.advance(0.7)
        assert seconds_to_add(scheduler, make_pod(f"later-{number}")) < 0.05
        assert scheduler.node_of(f"later-{number}")


def test_a_costly_selector_gets_its_device_in_the_end_with_a_third_of_the_time(start, slow):
    scheduler = start(*cluster(), *costly("p"))
    scheduler.advance(12)
    assert 3.5 < slow.seconds < 4.5
    scheduler.advance(13)
    assert given(scheduler.get(CLAIM, "p")) == ["n49-7"]
    assert (len(scheduler.attempts("p")), round(slow.seconds, 1)) == (2, 8)


def test_pods_of_a_namespace_are_finished_in_turn_and_other_namespaces_do_not_wait(start, slow):
    hogs = [each for n in range(10) for each in costly(f"c{n}", f"n{n}-0")]
    scheduler = start(*cluster(), *hogs, *costly("p", namespace="other"))
    scheduler.advance(55)
    assert scheduler.node_of("other/p") == "n49"
    assert [scheduler.node_of(f"c{n}") for n in range(3)] == ["n0", None, None]


def test_a_retry_evaluates_only_new_devices_whatever_other_pods_have_asked_since(start, slow):
    scheduler = start(*cluster(), *costly("p", "late"))
    scheduler.advance(25)
    assert "50 cannot allocate all claims" in scheduler.message("p")
    scheduler.add(*(x for n in range(300) for x in claimant(f"q{n}", ask(1, f"{UUID} != '{n}'"))))
    before = slow.seconds
    scheduler.add(devices("extra", {"uuid": "late"}, nodeName="n0"))
    assert given(scheduler.get(CLAIM, "p")) == ["extra-0"]
    assert slow.seconds - before == pytest.approx(0.02)


def test_the_work_ends_with_its_pod(start, slow):
    scheduler = start(*cluster(), *costly("p"))
    scheduler.delete("Pod", "p")
    scheduler.advance(30)
    assert slow.seconds < 0.2


def test_a_gang_with_costly_selectors_is_placed(start_batch, slow):
    compiled.cache_clear()
    scheduler = start_batch()
    members = [costly(f"m{n}", f"n{n}-0", labels={GROUP_LABEL: "g"}) for n in range(3)]
    objects = [*cluster(10), pod_group("g", 3), *(each for both in members for each in both)]
    assert seconds_to_add(scheduler, *objects) < 0.2
    scheduler.advance(60)
    assert bound(scheduler) == {"m0", "m1", "m2"}


def test_a_gang_is_placed_though_each_member_finds_a_large_pool_changed(start_batch, monkeypatch):
    """No work between cycles can prepare for the pool as the earlier members leave it."""
    monkeypatch.setattr(demand, "_SPARE_ENTRIES", 0)  # as few, beside this pool, as beside 2,000
    takes(monkeypatch, demand.Demand, "_describe", lambda _, site: 0.02 * bool(site.devices))
    scheduler, names = start_batch(), {f"m{n}" for n in range(16)}
    scheduler.add(device_class(), make_node("a"), gpus("pool", 128, allNodes=True))
    scheduler.add(pod_group("g", 16), *(claim(name, ask(), ask()) for name in sorted(names)))
    scheduler.add(*(user(name, name, labels={GROUP_LABEL: "g"}) for name in sorted(names)))
    scheduler.advance(20)
    assert bound(scheduler) == names


def test_no_one_is_evicted_before_the_search_has_come_to_a_node_with_room(start, monkeypatch):
    takes(monkeypatch, Search, "run", lambda _: 0.02)
    low = [make_pod(f"low{n}", cpu=4, node=f"n{n}") for n in range(19)]
    scheduler = start(*cluster(20), *low)
    own_shape_on_each_node = [{"matchAttribute": f"{DRIVER}/uuid"}]
    scheduler.add(claim("p", constraints=own_shape_on_each_node))
    scheduler.add(user("p", "p", cpu=1, priority=10))
    scheduler.advance(5)
    assert scheduler.node_of("p") == "n19"
    assert all(scheduler.node_of(f"low{n}") for n in range(19))


def test_offline_the_first_attempt_has_the_whole_answer(start):
    loop = f"{list(range(20))}.all"
    selector = f'{loop}(a, {loop}(b, {loop}(c, a + b + c >= 0))) && {UUID}.endsWith("n11-7")'
    scheduler = start(*cluster(12), *claimant("p", ask(1, selector)))
    assert [attempt.node for attempt in scheduler.attempts("p")] == ["n11"]


def hard_claimant(name):
    """On `hard`, no two devices are interchangeable and two requests need the same one."""
    first = ask(1, f"{attribute('n')} == 0")
    same = [{"matchAttribute": f"{DRIVER}/numa", "requests": ["r1"]}]
    return claimant(name, ask(12), first, first, constraints=same)


@pytest.mark.parametrize("has_easy_node", [False, True])
def test_a_long_search_holds_up_no_other_pod(start, monkeypatch, has_easy_node):
    hard = devices("hard", *({"n": n, "numa": n} for n in range(24)))
    easy = [make_node("easy"), devices("easy", *[{"n": 0, "numa": 0}] * 14)] * has_easy_node
    limit = {"DynamicResources": {"filterTimeout": "100ms"}}
    scheduler = start(device_class(), make_node("hard"), hard, *easy, args=limit)
    takes(monkeypatch, Search, "_may_take", lambda *_: 0.0002)
    assert seconds_to_add(scheduler, *hard_claimant("p"), make_pod("plain")) < 0.3
    assert scheduler.node_of("plain")
    scheduler.advance(30)
    if has_easy_node:
        assert scheduler.node_of("p") == "easy"
    else:
        assert "1 timed out trying to allocate devices" in scheduler.message("p")


@pytest.mark.parametrize(
    ("selector", "evaluations"),
    [
        (f'{UUID} == "n7-#"', 2),
        (f'cel.bind(gpu, device.attributes["{DRIVER}"], gpu.uuid in ["n7-#", "n8-#"])', 3),
        (f'has({UUID}) && {UUID} != "n7-#"', 2),
        (f"{attribute('index')} >= #", 8),
    ],
)
def test_a_new_selector_is_evaluated_only_for_what_it_can_tell_apart(
    start, monkeypatch, selector, evaluations
):
    scheduler = start(*cluster(), *claimant("first"))
    evaluated = calls(monkeypatch, Expression, "_evaluate")
    for number in "123":
        scheduler.add(*claimant(f"p{number}", ask(1, selector.replace("#", number))))
        assert scheduler.node_of(f"p{number}")
    assert len(evaluated) == 3 * evaluations


def test_a_pod_with_too_many_requests_and_selectors_is_told_the_limit(start):
    asks = [ask(1, *(f"{n} < {99 + m}" for n in range(32))) for m in range(16)]
    scheduler = start(*cluster(1), *claimant("p", *asks))
    assert "does not support more than 512 requests and selectors" in scheduler.message("p")


def test_another_drivers_shared_pools_cost_a_pod_nothing(start, monkeypatch):
    def rack(number):
        where = {"key": "rack", "operator": "In", "values": [str(number)]}
        return nics(
            f"r{number}", nodeSelector={"nodeSelectorTerms": [{"matchExpressions": [where]}]}
        )

    scheduler = start(*cluster(2), *map(rack, range(200)))
    nodes = scheduler._offline.scheduler.cache.nodes
    matched = calls(monkeypatch, type(nodes), "matching")
    scheduler.add(*claimant("p", ask(), ask()))
    assert scheduler.node_of("p")
    assert len(matched) < 10


def test_a_pool_is_not_read_again_for_each_of_its_slices(start, monkeypatch):
    read = calls(monkeypatch, inventory, "devices_of")
    start(*(gpus(f"s{n}", pool="pool", slices=200, allNodes=True) for n in range(200)))
    assert len(read) == 1


def test_memory_does_not_grow_with_each_allocation_from_a_large_pool(start):
    same = [{"matchAttribute": f"{DRIVER}/numa"}]
    pool = [
        devices(f"s{n}", *[{"numa": 0}] * 128, pool="pool", slices=4, allNodes=True)
        for n in range(4)
    ]
    scheduler = start(device_class(), make_node("a"), *pool)
    for number in range(80):
        scheduler.add(*claimant(f"p{number}", constraints=same))
    assert scheduler.node_of("p79")
    gc.collect()
    assert Counter(map(type, gc.get_objects()))[Candidate] < 12_000


def test_memory_is_flat_under_ever_new_selectors_attributes_and_slices():
    def churn(numbers):
        for n in numbers:
            resource_slice = devices(f"s{n}", {f"a{n}": f"v{n}", "uuid": f"u{n}"}, nodeName="a")
            wanted = ask(1, f'{attribute(f"a{n}")} == "v{n}" && {UUID} != ""')
            scheduler._cluster.put(resource_slice)
            scheduler.add(*claimant(f"p{n}", wanted))
            assert scheduler.node_of(f"p{n}")
            for kind, name in (("Pod", f"p{n}"), (CLAIM, f"p{n}"), ("ResourceSlice", f"s{n}")):
                scheduler.delete(kind, name)
        gc.collect()
        return sum("dynamic_resources" in str(type(each).__module__) for each in gc.get_objects())

    with closing(InProcessScheduler()) as scheduler:
        scheduler.add(device_class(), make_node("a"))
        warm = churn(range(300))
        assert churn(range(300, 400)) < warm + 25


def hang_writes(scheduler, is_hung):
    real, hung = scheduler._cluster.patch, []

    async def patch(resource, namespace, name, body, **options):
        if is_hung(name):
            hung.append(body)
            await asyncio.Event().wait()
        return await real(resource, namespace, name, body, **options)

    scheduler._cluster.patch = patch
    return hung


def test_no_cycle_waits_for_a_deallocation(start):
    scheduler = start(device_class(), make_node("a"), make_node("b"), gpus("a"), *claimant("idle"))
    scheduler.patch(CLAIM, "idle", {"status": {"reservedFor": None}})
    hung = hang_writes(scheduler, "idle".__eq__)
    on_b = {"kubernetes.io/hostname": "b"}
    scheduler.add(*(user(f"p{n}", "idle", nodeSelector=on_b) for n in range(3)), make_pod("plain"))
    assert (len(hung), bool(scheduler.node_of("plain"))) == (1, True)


def test_a_deallocation_that_is_bound_to_conflict_does_not_stand_in_for_the_next(start):
    scheduler = start(device_class(), make_node("a"), make_node("b"), gpus("a"), *claimant("idle"))
    scheduler.patch(CLAIM, "idle", {"status": {"reservedFor": None}})
    scheduler.add(gpus("b"))
    hung = hang_writes(scheduler, lambda _: not hung)
    scheduler.add(user("p", "idle", nodeSelector={"kubernetes.io/hostname": "b"}))
    ours = {"resource": "pods", "name": "p", "uid": scheduler.get("Pod", "p")["metadata"]["uid"]}
    scheduler.patch(CLAIM, "idle", {"status": {"reservedFor": [ours]}})
    scheduler.advance(15)
    assert (len(hung), scheduler.node_of("p")) == (1, "b")


def test_attempts_pile_up_no_tasks_behind_a_write_that_hangs(start):
    scheduler = start(device_class(), make_node("a"), gpus("a"))
    hang_writes(scheduler, "p".__eq__)
    scheduler.add(*claimant("p"))
    scheduler.advance(100)
    before = len(asyncio.all_tasks(scheduler._offline.loop))
    scheduler.advance(600)
    assert len(scheduler.attempts("p")) > 10
    assert len(asyncio.all_tasks(scheduler._offline.loop)) <= before + 1


@pytest.fixture
def waiting(start):
    """The only GPU is taken, and so is the only NIC."""
    nodes = [make_node("a"), make_node("b")]
    classes = [device_class(), device_class("nic", NIC)]
    holders = [*claimant("gpu"), *claimant("nic", ask(of="nic"))]
    return start(*nodes, *classes, gpus("a"), nics("b"), *holders, *claimant("p"))


@pytest.mark.parametrize(
    "change",
    [
        make_node("without-devices"),
        make_node("a", labels={"revision": "2"}),
        make_node("b", taints=["x:PreferNoSchedule"]) | {"metadata": {"name": "c"}},
        device_class("other"),
        gpus("a") | {"metadata": {"name": "a", "labels": {"revision": "2"}}},
        claim("nic", ask(of="nic")) | {"status": {}},
    ],
    ids=["new node", "node label", "tainted node", "class", "slice label", "another kind freed"],
)
def test_a_change_that_cannot_help_does_not_wake_the_pod(waiting, change):
    assert not wakes(waiting, change)


def test_a_crowd_is_not_asked_about_another_pods_allocation(waiting):
    waiting.add(nics("more", nodeName="b"))
    waiting.add(*(each for n in range(CROWD) for each in claimant(f"p{n}")))
    before = hints_asked(waiting)
    waiting.add(*claimant("other", ask(of="nic")))
    assert waiting.node_of("other")
    assert hints_asked(waiting) - before < 10
    waiting.delete(CLAIM, "gpu")
    assert any(waiting.node_of(f"p{n}") for n in ("", *range(CROWD)))


def test_no_one_is_evicted_for_a_gang_before_its_search_has_come_to_room(start_batch, monkeypatch):
    takes(monkeypatch, Search, "run", lambda _: 0.02)
    scheduler, low = start_batch(), [make_pod(f"low{n}", cpu=4, node=f"n{n}") for n in range(39)]
    alike = [{"matchAttribute": f"{DRIVER}/uuid"}]
    scheduler.add(*cluster(40), *low, pod_group("g", 2))
    scheduler.add(*(claim(name, constraints=alike) for name in "pq"))
    scheduler.add(*(user(n, n, cpu=1, priority=10, labels={GROUP_LABEL: "g"}) for n in "pq"))
    scheduler.advance(20)
    assert [pod for pod in low if scheduler.events(pod["metadata"]["name"])] == []
    assert scheduler.node_of("p") == scheduler.node_of("q") == "n39"
