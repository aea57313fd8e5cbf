"""Each check of `make chaos` passes a sound cluster and fails a broken one."""

from types import SimpleNamespace

import pytest

from tests.chaos import cards, checks, jobs, racks
from tests.chaos.workload import NODES, group
from tests.support.devices import DRIVER, claim
from tests.support.history import broken_rules, pending_though_they_fit

MIB = 2**20


def placed(rule, hosts, cpu="100m", pool="single"):
    """A group with a pod on each of these nodes of the single pool. None leaves one pending."""
    pods = group("g", pool, rule, len(hosts), cpu=cpu)
    for pod, host in zip(pods, hosts, strict=True):
        pod["metadata"]["uid"] = pod["metadata"]["name"]
        if host is not None:
            pod["spec"]["nodeName"] = f"single-{host}"
    return pods


def events(kind, pods):
    return [{"type": kind, "object": pod} for pod in pods]


@pytest.mark.parametrize(
    ("sound", "broken", "complaint"),
    [
        (placed("free", [0, 0], "1"), placed("free", [0, 0, 0], "1"), "overfilled"),
        (placed("free", [0]), placed("free", [0], pool="replicated"), "node selector"),
        (placed("apart", [0, 1]), placed("apart", [0, 0]), "anti-affinity"),
        (placed("spread", [0, 1, 2]), placed("spread", [0, 1, 3]), "spread"),
    ],
)
def test_a_broken_rule_is_found_though_its_pods_are_long_gone(sound, broken, complaint):
    assert broken_rules(events("MODIFIED", sound) * 2, NODES) == []
    (problem,) = broken_rules(events("MODIFIED", broken) + events("DELETED", broken), NODES)
    assert complaint in problem


def test_room_may_be_taken_again_only_after_it_is_left():
    first, second = placed("free", [0, 0], "2")
    leaving = events("DELETED", [first])
    assert not broken_rules(events("ADDED", [first]) + leaving + events("ADDED", [second]), NODES)
    assert broken_rules(events("ADDED", [first, second]) + leaving, NODES)


@pytest.mark.parametrize(
    ("fits", "does_not"),
    [
        (placed("free", [None], "5"), placed("free", [None], "6")),
        (placed("apart", [*range(11), None]), placed("apart", [*range(12), None])),
        (placed("spread", [0, 1, None], "4"), placed("spread", [1, 2, None], "5500m")),
    ],
)
def test_a_pending_pod_is_a_fault_only_if_it_fits(fits, does_not):
    assert len(pending_though_they_fit(fits, NODES)) == 1
    assert pending_though_they_fit(does_not, NODES) == []


def job(name, size, running, team="team-c"):
    pods = [jobs.member(name, team, size, number) for number in range(size)]
    for number, pod in enumerate(pods):
        pod["metadata"]["uid"] = pod["metadata"]["name"]
        if number < running:
            pod["spec"]["nodeName"] = "somewhere"
    return pods


def test_a_gang_runs_whole_or_not_at_all():
    assert not checks.partial_gangs(job("runs", 4, 4) + job("waits", 4, 0))
    assert checks.partial_gangs(job("broken", 4, 3))


def test_a_team_waits_only_beyond_its_min():
    assert not checks.owed_teams(job("runs", 4, 4) + job("waits", 3, 0))
    assert checks.owed_teams(job("runs", 4, 4) + job("waits", 2, 0))


def test_a_team_never_passes_its_max():
    full, more = job("full", jobs.MAX, jobs.MAX), events("ADDED", job("more", 1, 1))
    assert not checks.teams_past_their_max(events("ADDED", full) + events("DELETED", full) + more)
    assert checks.teams_past_their_max(events("ADDED", full) + more)


def racked(name, hosts):
    """A gang with a pod on each of these nodes of the racks. None leaves one pending."""
    pods = [racks.member(name, len(hosts), number) for number in range(len(hosts))]
    for pod, host in zip(pods, hosts, strict=True):
        pod["metadata"]["uid"] = pod["metadata"]["name"]
        if host is not None:
            pod["spec"]["nodeName"] = f"racks-{host}"
    return pods


def test_a_gang_with_no_pod_group_runs_whole_or_not_at_all():
    assert not checks.partial_gangs(racked("runs", [0, 1]) + racked("waits", [None, None]))
    assert checks.partial_gangs(racked("broken", [0, None]))


def test_a_gang_may_start_again_in_another_rack_but_never_run_in_two():
    first, again = racked("job", [0, 1]), racked("job", [None, None, 4, 5])[2:]
    started, restarted = events("ADDED", first), events("ADDED", again)
    assert not racks.split_gangs(started + events("DELETED", first) + restarted)
    assert racks.split_gangs(started + restarted) == ["job ran in b0/r0 and b1/r0"]


def test_a_gang_waits_only_while_no_rack_has_room():
    half_full = [pod for host in (0, 2, 4, 6) for pod in racked(f"on-{host}", [host] * 3)]
    assert not racks.stranded(half_full + racked("waits", [None] * 4))
    assert racks.stranded(half_full + racked("waits", [None] * 3))


def test_memory_may_warm_up_but_not_go_on_rising():
    assert not checks.rising_memory([(80 + min(step, 30)) * MIB for step in range(100)])
    assert checks.rising_memory([(80 + step / 5) * MIB for step in range(100)])


def test_a_traceback_in_a_log_is_a_crash():
    assert not checks.crashes([SimpleNamespace(pid=1, log=lambda: "Failed to watch")])
    assert checks.crashes([SimpleNamespace(pid=1, log=lambda: "Traceback (most recent")])


def holder(name, device, memory=None):
    pool = f"{cards.HOSTS[0]}-{'shared' if memory else 'partitioned'}"
    result = {"driver": DRIVER, "pool": pool, "device": device}
    result["consumedCapacity"] = {"memory": memory} if memory else {}
    return claim(name) | {"status": {"allocation": {"devices": {"results": [result]}}}}


@pytest.mark.parametrize(
    ("first", "sound", "broken", "complaint"),
    [
        (("shared", "50Gi"), ("shared", "30Gi"), ("shared", "31Gi"), "of the memory of"),
        (("blocks-01",), ("blocks-2",), ("blocks-1",), "card/block-1 is in use"),
    ],
)
def test_a_card_that_was_overcommitted_for_a_moment(first, sound, broken, complaint):
    def history(second):
        claims = [holder("a", *first), holder("b", *second)]
        return events("ADDED", claims) + events("DELETED", claims) + events("ADDED", claims[1:])

    assert cards.overcommitted(history(sound)) == []
    [problem] = cards.overcommitted(history(broken))
    assert complaint in problem


def test_a_pod_that_waits_for_a_free_share_or_partition():
    claims = [holder("a", "shared", "55Gi"), holder("b", "blocks-01"), holder("c", "blocks-2")]
    pending = [f"{kind}-0" for kind in cards.ASKS]
    found = cards.stranded(pending, claims, cards.HOSTS[:1])
    assert [each.split()[0] for each in found] == ["share-10-0", "share-25-0", "partition-1-0"]
