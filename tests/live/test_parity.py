"""A short run of the differential test. `make parity` is the long one."""

from pyscheduler.plugins import NodeResourcesFit
from pyscheduler.plugins.dynamic_resources.demand import Demand
from tests.parity import reproduction
from tests.parity.runner import play, run, run_alone
from tests.parity.tally import Tally

SCORERS = {
    "ImageLocality",
    "InterPodAffinity",
    "NodeAffinity",
    "NodeResourcesBalancedAllocation",
    "NodeResourcesFit",
    "PodTopologySpread",
    "TaintToleration",
}
GATED_FEATURES = {
    "extended resources",
    "nominatedNodeName while a binding waits",
    "partitions",
    "shares",
    "taints",
}


def test_decisions_equal_kube_schedulers(cluster, tmp_path):
    tally, disagreements = run(cluster, [(f"short-{number}", 100) for number in range(4)])

    assert not disagreements, reproduction.report(
        reproduction.shrink(cluster, disagreements[0], seconds=30), tmp_path
    )
    assert tally.kinds["decisions"] == 400
    assert not tally.missing()
    assert set(tally.scorers) == SCORERS


def test_decisions_equal_kube_schedulers_with_the_alpha_gates(tmp_path):
    tally, disagreements = run_alone([("gated-4", 60), ("gated-5", 60)], alpha=True)

    assert not disagreements, reproduction.report(disagreements[0], tmp_path)
    assert tally.kinds["decisions"] == 120
    # kube-scheduler breaks ties at random, so the rarer features do not come up in every run.
    assert {name for name, _ in +tally.gated} >= GATED_FEATURES


def test_a_device_that_is_given_twice_is_caught(cluster, monkeypatch):
    choose = Demand.choose

    def one_device_for_all(*args):
        picks = choose(*args)
        return [(option, picks[0][1]) for option, _ in picks]

    monkeypatch.setattr(Demand, "choose", one_device_for_all)
    _, [disagreement] = run(cluster, [("short-0", 100)])
    assert disagreement.differences[0].startswith("flaws in allocations:")
    smaller = reproduction.shrink(cluster, disagreement, seconds=1)
    assert smaller.differences[0].startswith("flaws in allocations:")


def test_a_score_that_is_off_by_one_is_caught_and_can_be_replayed(cluster, monkeypatch, tmp_path):
    score_nodes = NodeResourcesFit.score_nodes
    with monkeypatch.context() as broken:
        broken.setattr(
            NodeResourcesFit, "score_nodes", lambda *args: score_nodes(*args) * 99 // 100
        )
        _, [disagreement] = run(cluster, [("broken", 40)])
        printed = reproduction.report(reproduction.shrink(cluster, disagreement, 0), tmp_path)
        saved = reproduction.load(tmp_path / "broken.yaml")

        assert "NodeResourcesFit scores:" in printed
        assert f"--replay {tmp_path / 'broken.yaml'}" in printed
        assert play(cluster, saved, Tally()).differences[0].startswith("NodeResourcesFit scores:")
    assert play(cluster, saved, Tally()) is None
