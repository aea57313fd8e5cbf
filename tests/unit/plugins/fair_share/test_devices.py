"""Claims count against queues, and are reclaimed."""

import pytest

from pyscheduler.testing import make_node, make_pod
from tests.support.batch import GPU, GROUP_LABEL, bound, evicted, nominated, pod_group
from tests.support.device_features import CLAIM, card, cut, offering, partitioned, share
from tests.support.devices import ask, claim, device_class, gpus, user
from tests.support.queues import in_queue, queue, reports

CLASS = "deviceclass.resource.kubernetes.io/gpu"
KINDS = {
    "whole": ([gpus("n", 4)], ask(), 1),
    "shares": ([offering("n", card())], share("10Gi"), 0.25),
    "partitions": (partitioned("n"), cut("quarter"), 1),
    "extended": ([gpus("n", 4)], None, 1),
}


def claimants(team, number, wanted, **fields):
    names = [f"{team}-{index}" for index in range(number)]
    if wanted is None:
        return [in_queue(team, make_pod(name, resources={GPU: 1}, **fields)) for name in names]
    pods = [in_queue(team, user(name, name, **fields)) for name in names]
    return [*(claim(name, wanted) for name in names), *pods]


def leave(scheduler, names, lag=0):
    """The pods go, and after `lag` seconds the controller releases their claims."""
    made = (scheduler.get("Pod", n)["status"].get("extendedResourceClaimStatus") for n in names)
    claims = [each["resourceClaimName"] if each else n for each, n in zip(made, names, strict=True)]
    for name in names:
        scheduler.delete("Pod", name)
    scheduler.advance(lag)
    for name in claims:
        scheduler.delete(CLAIM, name)
    scheduler.advance(11)


@pytest.fixture(params=KINDS)
def kind(request, scheduler):
    """A node with devices for four pods. Gives their request, and what each counts for."""
    offer, wanted, each = KINDS[request.param]
    scheduler.add(make_node("n"), device_class(extendedResourceName=GPU), *offer)
    return wanted, each


@pytest.mark.parametrize("name", [CLASS, GPU])
def test_a_limit_holds_under_either_name(scheduler, kind, name):
    wanted, each = kind
    scheduler.add(queue("a", limit={name: str(2 * each)}), *claimants("a", 4, wanted))
    assert bound(scheduler) == {"a-0", "a-1"}
    assert f'queue "a" would pass its limit of {name}' in scheduler.message("a-3")
    report = reports(scheduler)["a"]
    assert report.used[CLASS] == report.waiting[CLASS] == 2 * each
    leave(scheduler, ["a-0"])
    assert bound(scheduler) == {"a-1", "a-2"}


@pytest.mark.parametrize("as_gang", [False, True])
@pytest.mark.parametrize("lag", [0, 5])
def test_devices_are_reclaimed_and_go_to_the_asker(scheduler, kind, as_gang, lag):
    wanted, _ = kind
    scheduler.add(queue("a"), queue("b"), *claimants("a", 8, wanted, priority=10))
    labels = {GROUP_LABEL: "g"} if as_gang else {}
    scheduler.add(pod_group("g", 2), *claimants("b", 2, wanted, labels=labels))
    victims = evicted(scheduler)
    assert (len(victims), nominated(scheduler)) == (2, {"b-0", "b-1"})
    scheduler.advance(20)
    for victim in victims:
        assert evicted(scheduler) <= victims
        leave(scheduler, [victim], lag)
    assert bound(scheduler, "b") == {"b-0", "b-1"}
    assert not evicted(scheduler)


def test_a_claim_that_several_pods_use_counts_once_while_any_of_them_runs(scheduler):
    scheduler.add(make_node("n"), device_class(), gpus("n", 4), queue("a", limit={CLASS: "2"}))
    scheduler.add(claim("c", ask(2)), *(in_queue("a", user(f"p-{n}", "c")) for n in range(3)))
    assert len(bound(scheduler)) == 3
    for number in range(3):
        assert reports(scheduler)["a"].used[CLASS] == 2
        scheduler.delete("Pod", f"p-{number}")
    assert not reports(scheduler)["a"].used


@pytest.mark.parametrize("wanted", [ask("All"), [ask(3), ask(1, of="other")]])
def test_a_request_of_unknown_size_is_held_to_the_limit_by_what_it_gets(scheduler, wanted):
    scheduler.add(make_node("n"), device_class(), device_class("other", "false"), gpus("n", 4))
    scheduler.add(queue("a", limit={CLASS: "2"}), *claimants("a", 1, wanted))
    scheduler.advance(60)
    assert not bound(scheduler)
    assert "would pass its limit" in scheduler.message("a-0")
    assert len(scheduler.attempts("a-0")) < 5


def test_a_gang_of_claims_is_held_to_the_limit_as_a_whole(scheduler):
    scheduler.add(make_node("n"), device_class(), gpus("n", 4), queue("a", limit={CLASS: "2"}))
    scheduler.add(pod_group("g", 3), *claimants("a", 3, ask(), labels={GROUP_LABEL: "g"}))
    assert "3 asked, 0 used, 2 allowed" in scheduler.message("a-0")


def test_the_users_of_a_claim_are_reclaimed_together(scheduler):
    scheduler.add(make_node("n"), device_class(), gpus("n", 2), queue("a"), queue("b"))
    for name in "xy":
        scheduler.add(claim(name), *(in_queue("a", user(f"{name}-{n}", name)) for n in range(2)))
    scheduler.add(*claimants("b", 1, ask()))
    assert evicted(scheduler) in ({"x-0", "x-1"}, {"y-0", "y-1"})


@pytest.mark.parametrize("large_first", [False, True])
def test_the_node_with_the_fewest_victims_is_cleared(scheduler, large_first):
    scheduler.add(device_class(), queue("a"), queue("b"))
    batches = [
        claimants("a", 4, ask()),
        [claim("large", ask(4)), in_queue("a", user("large", "large"))],
    ]
    for node, pods in zip("mn", batches[::-1] if large_first else batches, strict=True):
        scheduler.add(make_node(node), gpus(node, 4), *pods)
    scheduler.add(*claimants("b", 1, ask(4)))
    assert evicted(scheduler) == {"large"}
