import pytest

from pyscheduler.testing import make_pod
from tests.support.batch import GPU, bound, evicted, finish_evictions, gpu_pod, nominated, refuse
from tests.support.queues import (
    NON_PREEMPTIBLE,
    SHARING_PLUGINS,
    gang_in,
    gpu_nodes,
    queue,
    reports,
    settle,
    team_pods,
    use,
)
from tests.support.volcano import SORT_ONLY

PLAIN_PROFILE = {"schedulerName": "plain", "plugins": SORT_ONLY}


def budget(name, labels, allowed):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"selector": {"matchLabels": labels}},
        "status": {"disruptionsAllowed": allowed},
    }


def test_borrowed_room_is_taken_back_whatever_its_priority(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a", 4), queue("b", 4), *team_pods("a", 8, priority=1000))
    scheduler.add(*team_pods("b", 8, priority=-5))
    assert len(evicted(scheduler)) == len(nominated(scheduler)) == 4
    assert scheduler.metric("scheduler_fairshare_reclaimed_pods_total", queue="a") == 4
    settle(scheduler)
    assert use(scheduler) == {"a": 4, "b": 4}


def test_a_victims_event_names_the_job_its_queue_and_the_reason(scheduler):
    scheduler.add(*gpu_nodes(1), queue("nlp"), queue("vision", 8), *team_pods("nlp", 1, gpus=8))
    scheduler.add(*gang_in("vision", "resnet", 4))
    why = (
        "Reclaimed for job default/resnet of queue vision: vision uses 0 of its guarantee of "
        "8 example.com/gpu, and nlp uses 8, more than its share of 4"
    )
    assert ("Preempted", why) in scheduler.events("nlp-0")


def test_no_queue_is_taken_below_its_guarantee(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a", 6), queue("b", 2), *team_pods("a", 2, gpus=4))
    scheduler.add(*team_pods("b", 2, priority=1000))
    assert settle(scheduler, quiet=70) == 0


def test_nor_is_its_department(scheduler):
    teams = [queue(name, parent="research") for name in "ab"]
    scheduler.add(*gpu_nodes(1), queue("research", 6), *teams, queue("c", 2, weight=100))
    scheduler.add(*team_pods("a", 4), *team_pods("b", 4))
    scheduler.add(*team_pods("c", 1, gpus=4))
    assert settle(scheduler) == 0
    scheduler.add(*team_pods("c", 4, first=1))
    settle(scheduler)
    assert use(scheduler) == {"a": 3, "b": 3, "c": 2}


def test_no_one_is_evicted_unless_the_whole_gang_then_starts(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a", 4), queue("b", 4), *team_pods("a", 8))
    scheduler.add(*gang_in("b", "large", 6))
    assert settle(scheduler) == 0
    scheduler.add(*team_pods("b", 1, nodeSelector={"absent": "label"}))
    assert settle(scheduler) == 0
    scheduler.add(*gang_in("b", "small", 4))
    assert len(finish_evictions(scheduler)) == 4
    assert len(bound(scheduler, "small")) == 4


def test_a_gang_is_reclaimed_whole_or_not_at_all(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a"), queue("b", 2), *gang_in("a", "one", 4))
    scheduler.add(*gang_in("a", "two", 4))
    scheduler.add(*team_pods("b", 1))
    assert len({name.partition("-")[0] for name in evicted(scheduler)}) == 1
    assert len(evicted(scheduler)) == 4


def gang_with_a_launcher(team, name, size, **fields):
    group, *workers = gang_in(team, name, size, **fields)
    group["spec"]["minMember"] += 1
    labels = workers[0]["metadata"]["labels"]
    return [group, *workers, make_pod(f"{name}-launcher", cpu=1, labels=labels)]


def test_a_launcher_with_no_gpu_goes_with_its_gang(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a"), queue("b"))
    scheduler.add(*gang_with_a_launcher("a", "one", 4), *gang_with_a_launcher("a", "two", 4))
    scheduler.add(*team_pods("b", 4))
    assert len(evicted(scheduler)) == 5


def test_a_gang_that_is_not_preemptible_can_replace_its_launcher(scheduler):
    *others, launcher = gang_with_a_launcher("a", "g", 2, labels=NON_PREEMPTIBLE)
    scheduler.add(*gpu_nodes(1), queue("a", 2), *others, launcher)
    scheduler.delete("Pod", "g-launcher")
    scheduler.add(launcher | {"metadata": launcher["metadata"] | {"name": "again"}})
    assert scheduler.node_of("again")


def test_a_victim_that_leaves_its_queue_at_its_share_goes_before_one_that_does_not(scheduler):
    scheduler.add(*gpu_nodes(2), queue("a"), queue("b"), *team_pods("a", 1, 8, priority=-1))
    scheduler.add(*team_pods("a", 8, first=1))
    scheduler.add(*team_pods("b", 1))
    assert use(scheduler) == {"a": 15}


def test_a_guarantee_is_met_though_a_sibling_holds_the_departments_share(scheduler):
    teams = [queue("a", 8, parent="research"), queue("b", parent="research")]
    scheduler.add(*gpu_nodes(2), queue("research"), *teams, queue("c"))
    for number, node in enumerate(["node-0", "node-1"]):
        scheduler.add(*team_pods("b", 6, first=6 * number, node=node))
        scheduler.add(*team_pods("c", 2, first=2 * number, node=node))
    scheduler.add(*team_pods("a", 1, gpus=8))
    settle(scheduler)
    assert scheduler.node_of("a-0")
    assert reports(scheduler)["c"].used[GPU] == 4


def test_a_gang_that_reaches_into_its_guarantee_stays(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a", 4), queue("b", 4), *gang_in("a", "all", 8))
    scheduler.add(*team_pods("b", 1))
    assert settle(scheduler) == 0


def test_a_gang_that_must_stay_does_not_hide_one_that_may_go(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a", 1), queue("b"), queue("c", 4))
    scheduler.add(*gang_in("a", "stays", 4), *gang_in("b", "goes", 4, priority=10))
    scheduler.add(*team_pods("c", 1, gpus=4))
    assert {name.partition("-")[0] for name in evicted(scheduler)} == {"goes"}


def test_room_that_is_held_for_another_queue_stops_no_reclaim(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a", minRuntime="5m"), queue("b"), queue("c"))
    scheduler.add(*team_pods("b", 1, gpus=2, preemptionPolicy="Never", nodeSelector={"x": "y"}))
    scheduler.add(*team_pods("a", 8, priority=1))
    scheduler.patch("Node", "node-0", {"metadata": {"labels": {"x": "y"}}})
    scheduler.advance(290)
    assert "nodes are kept for it" in scheduler.message("b-0")
    scheduler.add(*team_pods("c", 1, gpus=2))
    scheduler.advance(15)
    assert (len(finish_evictions(scheduler)), bound(scheduler, "c")) == (2, {"c-0"})


def test_victims_that_linger_cost_no_further_victims_and_their_room_goes_to_the_asker(scheduler):
    scheduler.add(*gpu_nodes(2), queue("a"), queue("b"), *team_pods("a", 30, priority=100))
    scheduler.add(*gang_in("b", "job", 4), *team_pods("b", 2))
    victims = evicted(scheduler)
    scheduler.advance(25)
    assert evicted(scheduler) == victims
    assert len(victims) == 6
    for victim in victims:
        scheduler.delete("Pod", victim)
        scheduler.advance(2)
    assert use(scheduler) == {"a": 10, "b": 6}


def test_what_has_run_less_than_min_runtime_is_spared_until_it_has(scheduler):
    team = queue("a", parent="research")
    scheduler.add(*gpu_nodes(1), queue("research", minRuntime="10m"), team, queue("b", 4))
    scheduler.add(*team_pods("a", 8))
    scheduler.advance(100)
    scheduler.add(*team_pods("b", 4))
    scheduler.advance(495)
    assert not evicted(scheduler)
    assert "could reclaim have not yet run for their minRuntime. 1st in" in scheduler.message("b-0")
    scheduler.advance(10)
    assert len(evicted(scheduler)) == 4


def test_a_queue_within_its_share_does_not_pay_for_anothers_min_runtime(scheduler):
    scheduler.add(*gpu_nodes(1, gpus=10), queue("young", minRuntime="1h"), queue("modest"))
    scheduler.add(queue("b", 2), *team_pods("modest", 2), *team_pods("young", 8))
    scheduler.add(*team_pods("b", 2))
    assert settle(scheduler, quiet=70) == 0


def test_pods_that_start_later_do_not_put_off_a_guarantee_again(scheduler):
    scheduler.add(*gpu_nodes(1, gpus=2, labels={"fast": "yes"}), queue("modest"))
    scheduler.add(*team_pods("modest", 2))
    scheduler.add(*gpu_nodes(1, prefix="slow"), queue("busy", minRuntime="1m"))
    scheduler.add(*team_pods("busy", 30, nodeSelector={"kubernetes.io/hostname": "slow-0"}))
    scheduler.add(queue("b", 2), *team_pods("b", 1, nodeSelector={"fast": "yes"}))
    for number in range(8):
        scheduler.advance(10)
        scheduler.delete("Pod", f"busy-{number}")
    assert {name.partition("-")[0] for name in evicted(scheduler)} == {"modest"}


def test_a_job_that_is_stuck_does_not_hide_those_like_it(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a", minRuntime="5m"), queue("b"), *team_pods("a", 8))
    stuck = team_pods("b", 1, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "x"}}])
    scheduler.add(*stuck, *team_pods("b", 1, first=1))
    scheduler.advance(310)
    assert nominated(scheduler) == {"b-1"}


def test_a_guarantee_is_met_from_any_borrower_if_the_surplus_is_on_the_wrong_nodes(scheduler):
    scheduler.add(*gpu_nodes(1, gpus=2, labels={"fast": "yes"}), queue("modest"))
    scheduler.add(*team_pods("modest", 2))
    scheduler.add(*gpu_nodes(1, prefix="slow"), queue("greedy"), *team_pods("greedy", 8))
    scheduler.add(queue("b", 2), *team_pods("b", 2, nodeSelector={"fast": "yes"}))
    settle(scheduler)
    assert use(scheduler) == {"b": 2, "modest": 2, "greedy": 6}


def test_disruption_budgets_are_honoured(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a"), queue("b", 4), budget("a", {"app": "a"}, 0))
    scheduler.add(*team_pods("a", 8, labels={"app": "a"}))
    scheduler.add(*team_pods("b", 1))
    assert settle(scheduler) == 0
    scheduler.add(budget("a", {"app": "a"}, 1))
    assert settle(scheduler) == 1


@pytest.mark.parametrize("field", ["labels", "annotations"])
def test_a_pod_that_is_not_preemptible_must_fit_its_guarantee_and_then_stays(scheduler, field):
    scheduler.add(
        *gpu_nodes(1), queue("a", 2), queue("b"), *team_pods("a", 3, **{field: NON_PREEMPTIBLE})
    )
    assert bound(scheduler) == {"a-0", "a-1"}
    assert scheduler.reason("a-2") == "QuotaExceeded"
    assert 'within the guarantee of queue "a", for example.com/gpu: 1 asked, 2 used, 2 allowed' in (
        scheduler.message("a-2")
    )
    scheduler.delete("Pod", "a-0")
    scheduler.advance(2)
    assert bound(scheduler) == {"a-1", "a-2"}
    scheduler.add(queue("a"), queue("b", 8), *team_pods("b", 8))
    scheduler.add(*team_pods("a", 1, first=9, priority=1000))
    settle(scheduler)
    assert bound(scheduler, "a") == {"a-1", "a-2"}


def test_a_guarantee_of_cpu_covers_no_gpu(scheduler):
    scheduler.add(
        *gpu_nodes(1), queue("a", {"cpu": "8"}), *team_pods("a", 1, cpu=1, labels=NON_PREEMPTIBLE)
    )
    assert 'queue "a", which has no example.com/gpu' in scheduler.message("a-0")


def test_a_label_added_later_protects_nothing(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a", 1), queue("b", 7), *team_pods("a", 8))
    for name in bound(scheduler):
        scheduler.patch("Pod", name, {"metadata": {"labels": NON_PREEMPTIBLE}})
    scheduler.add(*team_pods("b", 7))
    assert len(evicted(scheduler)) == 7


def test_priority_preempts_within_a_queue_and_not_between_queues(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a"), queue("b"), *team_pods("b", 4, priority=-1))
    scheduler.add(*team_pods("a", 4))
    scheduler.add(*team_pods("a", 6, first=4, priority=10))
    assert evicted(scheduler) == {"a-0", "a-1", "a-2", "a-3"}
    why = "Preempted by job default/a-4 of queue a, which has a higher priority"
    assert any(("Preempted", why) in scheduler.events(each) for each in evicted(scheduler))


def test_a_team_takes_from_its_sibling_if_their_department_has_its_share(scheduler):
    teams = [queue(name, parent="research") for name in "ab"]
    scheduler.add(*gpu_nodes(2), queue("research"), *teams, queue("c"))
    scheduler.add(*team_pods("a", 20), *team_pods("c", 20))
    scheduler.add(*team_pods("b", 20))
    assert {name[0] for name in evicted(scheduler)} == {"a"}
    settle(scheduler)
    assert use(scheduler) == {"a": 4, "b": 4, "c": 8}


def test_room_under_a_parents_limit_is_reclaimed_though_nodes_are_free(scheduler):
    teams = [queue(name, parent="research") for name in "ab"]
    scheduler.add(*gpu_nodes(4), queue("research", limit=8), *teams, *team_pods("a", 12))
    scheduler.add(*team_pods("b", 12))
    assert use(scheduler) == {"a": 4}  # its victims still count
    assert settle(scheduler) == 4
    assert use(scheduler) == {"a": 4, "b": 4}


def test_what_a_lowered_limit_leaves_above_it_goes_only_when_it_is_needed(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a"), queue("b"), *team_pods("a", 8))
    scheduler.add(queue("a", limit=2))
    assert settle(scheduler) == 0
    scheduler.add(*team_pods("b", 5))
    assert settle(scheduler) == 5


def test_another_profiles_preemptor_leaves_guarantees_alone_unless_it_is_critical(start_sharing):
    scheduler = start_sharing(PLAIN_PROFILE)
    scheduler.add(*gpu_nodes(1), queue("a", 6), *team_pods("a", 8))
    scheduler.add(*(gpu_pod(f"p-{n}", priority=99, schedulerName="plain") for n in range(4)))
    assert len(finish_evictions(scheduler)) == 2
    assert use(scheduler) == {"a": 6, None: 2}
    scheduler.add(gpu_pod("critical", 8, priority=2_000_000_000, schedulerName="plain"))
    assert len(evicted(scheduler)) == 8


def test_a_pod_in_no_queue_goes_only_by_priority(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a", 8), gpu_pod("x", 8, node="node-0", schedulerName="x"))
    scheduler.add(*team_pods("a", 1))
    assert not evicted(scheduler)
    scheduler.add(*team_pods("a", 1, first=1, priority=1))
    assert evicted(scheduler) == {"x"}


def test_a_pod_that_never_preempts_does_not_reclaim(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a"), queue("b", 8), *team_pods("a", 8))
    scheduler.add(*team_pods("b", 1, preemptionPolicy="Never"))
    assert settle(scheduler) == 0


def test_a_share_that_grows_is_claimed_with_no_event_for_the_pod(scheduler):
    scheduler.add(*gpu_nodes(3), queue("a"), queue("b"), queue("c"), *team_pods("a", 24))
    scheduler.add(*team_pods("c", 8, nodeSelector={"absent": "label"}), *team_pods("b", 24))
    settle(scheduler)
    assert use(scheduler) == {"a": 16, "b": 8}
    for number in range(8):
        scheduler.delete("Pod", f"c-{number}")
    assert settle(scheduler) == 4


def test_two_profiles_share_one_tree(start_sharing):
    scheduler = start_sharing({"schedulerName": "second", "plugins": SHARING_PLUGINS})
    scheduler.add(*gpu_nodes(1), queue("a", minRuntime="1m"), queue("b"), *team_pods("a", 8))
    scheduler.add(*team_pods("b", 8, schedulerName="second"))
    settle(scheduler, quiet=70)
    assert use(scheduler) == {"a": 4, "b": 4}


class TestPools:
    @pytest.fixture(autouse=True)
    def two_models(self, scheduler):
        for model in ("a100", "h100"):
            scheduler.add(*gpu_nodes(1, prefix=model, labels={"model": model}))
        teams = [queue(name, parent="h100") for name in "ab"]
        scheduler.add(queue("h100", nodeSelector={"model": "h100"}), *teams)

    def test_a_tree_shares_only_its_own_nodes(self, scheduler):
        scheduler.add(*team_pods("a", 16))
        assert "1 node(s) were outside the queue's pool" in scheduler.message("a-8")
        scheduler.add(*team_pods("b", 16))
        settle(scheduler)
        assert use(scheduler) == {"a": 4, "b": 4}
        assert {scheduler.node_of(each) for each in bound(scheduler)} == {"h100-0"}

    def test_others_borrow_an_idle_pool_and_give_it_back(self, scheduler):
        scheduler.add(queue("any"), *team_pods("any", 20))
        assert use(scheduler) == {"any": 16}
        scheduler.add(*team_pods("a", 12))
        assert settle(scheduler) == 8
        scheduler.delete("Pod", "a-0")
        assert settle(scheduler) == 0
        assert use(scheduler) == {"any": 8, "a": 8}
        for number in range(1, 12):
            scheduler.delete("Pod", f"a-{number}")
        settle(scheduler)
        assert use(scheduler) == {"any": 16}

    def test_a_guest_goes_there_last(self, scheduler):
        scheduler.add(queue("any", 8), *team_pods("any", 8, cpu=1))
        assert {scheduler.node_of(each) for each in bound(scheduler)} == {"a100-0"}

    def test_a_pool_that_is_short_of_gpus_still_lends_cpu(self, scheduler):
        scheduler.add(*team_pods("a", 12), make_pod("web", cpu=1, nodeSelector={"model": "h100"}))
        assert scheduler.node_of("web") == "h100-0"
        assert use(scheduler, GPU) == {"a": 8}


@pytest.mark.parametrize("wants", [team_pods("b", 1, gpus=8), gang_in("b", "job", 2, gpus=4)])
def test_a_pod_that_its_owner_has_deleted_is_waited_for_and_not_evicted(scheduler, wants):
    calls = refuse(scheduler, "evict", lambda _: False)
    scheduler.add(*gpu_nodes(1), queue("a"), queue("b", 8), *team_pods("a", 2, gpus=4))
    deleted = {"deletionTimestamp": "2025-01-01T00:00:30Z", "deletionGracePeriodSeconds": 30}
    scheduler.patch("Pod", "a-0", {"metadata": deleted})

    scheduler.add(*wants)
    scheduler.advance(5)

    assert calls == ["a-1"]
    assert [reason for reason, _ in scheduler.events("a-0")] == ["Scheduled"]
    assert nominated(scheduler)
    finish_evictions(scheduler)
    assert use(scheduler) == {"b": 8}
