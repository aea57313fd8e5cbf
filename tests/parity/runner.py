"""Plays a scenario to both schedulers, which go on from one state after each decision."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from random import Random

from pyscheduler.testing.control_plane import ControlPlane
from tests.parity import allocations, features, upstream_changes
from tests.parity.comparison import differences
from tests.parity.generators import make_scenario
from tests.parity.oracle import Oracle, OracleRaced
from tests.parity.scenario import Scenario, key_of
from tests.parity.stored import StoredObjects
from tests.parity.subject import Subject
from tests.parity.tally import Tally
from tests.parity.wants import Wants
from tests.support.gates import gated_control_plane
from tests.support.inventory import Inventory

_MOST_PLAYS = 5  # about one play in twenty is spoilt


@dataclass
class Disagreement:
    differences: list[str]
    scenario: Scenario
    """The cluster just before the decision, and that one pod."""


def control_plane_for(*, alpha):
    return (gated_control_plane if alpha else ControlPlane)(kubelet=False)


def run(control_plane, plan, *, alpha=False):
    """`plan` lists each scenario's seed and number of pods. Returns a tally and disagreements."""
    tally, disagreements = Tally(), []
    tally.gated.update(dict.fromkeys(features.EXPECTED if alpha else (), 0))
    for seed, offer_count in plan:
        scenario, possible_features = make_scenario(seed, offer_count, alpha=alpha)
        tally.features.update(dict.fromkeys(possible_features, 0))
        if disagreement := play(control_plane, scenario, tally):
            disagreements.append(disagreement)
    return tally, disagreements


def run_alone(plan, *, alpha):
    with control_plane_for(alpha=alpha) as control_plane:
        return run(control_plane, plan, alpha=alpha)


def play(control_plane, scenario, tally):
    """Returns the first disagreement. A play that the oracle has spoilt counts for nothing."""
    for _ in range(_MOST_PLAYS):
        try:
            disagreement = _play_once(control_plane, scenario, own := Tally())
        except OracleRaced:
            tally.changes["other: 1.34 tried a bound pod, and the cluster was played again"] += 1
        else:
            tally.merge(own)
            return disagreement
    raise AssertionError(f"kube-scheduler tried a bound pod in each play of {scenario.seed}")


def _play_once(control_plane, scenario, tally):
    """Stops at the first disagreement, after which the two states may differ, and returns it."""
    random, changes = Random(scenario.seed), {}
    stored = StoredObjects(control_plane.client)
    with ExitStack() as cleanup:
        cleanup.callback(stored.clear)
        oracle = cleanup.enter_context(closing(Oracle(control_plane, stored, scenario)))
        subject = Subject(scenario, [*stored.foundations, *stored])
        cleanup.callback(lambda: subject.close())
        stored.listener = changes.__setitem__
        oracle.wait_until_ready()
        crowd = len(stored.of_kind("Node")) * random.uniform(1.5, 4)
        for offer in scenario.offers:
            subject.apply(changes)
            changes.clear()
            before = list(stored)
            pod = oracle.offer(offer.pod)
            wants = Wants(pod, stored.of_kind)
            theirs = oracle.outcome(pod)
            ours = subject.decide(pod, theirs.node)
            tally.add(offer, theirs)
            if found := _judge(scenario, wants, theirs, ours, tally):
                objects = [stored.as_manifest(each) for each in before]
                case = replace(scenario, objects=objects, offers=[offer])
                return Disagreement(found, case)
            others = [each for each in oracle.residents() if key_of(each) != key_of(pod)]
            if theirs.node:
                leaving = random.sample(others, 1 if len(others) > crowd else 0)
                oracle.keep(pod, theirs, leaving)
            else:
                victims = [each for each in others if key_of(each) in theirs.victims]
                leaving = victims if random.random() < 0.8 else []
                oracle.withdraw(pod, theirs, leaving)
            if scenario.alpha:
                gone = leaving if theirs.node else [pod, *leaving]
                _release_claims(oracle, stored, theirs, gone, tally)
            oracle.claims.wait_until_seen()
            if not ours.victims <= theirs.victims:  # nothing takes an eviction back
                subject.close()
                subject = Subject(scenario, [*stored.foundations, *stored])
        subject.apply(changes)
        subject.check()
    return None


def _judge(scenario, wants, theirs, ours, tally):
    """Returns the differences that nothing accounts for."""
    found = differences(theirs, ours)
    if scenario.alpha and not found:
        tally.gated.update(features.exercised(wants, theirs, ours))
    elif scenario.alpha and (changes := upstream_changes.accounting_for(wants, theirs, ours)):
        tally.changes.update([*changes, "in all, each counted once"])
        found = []
    if scenario.alpha and wants and (wrong := allocations.wrong_verdicts(wants, ours)):
        found.append(f"verdicts against the rules: {wrong}")
    node = theirs.node if theirs.node in ours.feasible else ours.node
    if wants and ours.node and (flaws := allocations.flaws(wants, node, ours)):
        found.append(f"flaws in allocations: {flaws}")
    return found


def _release_claims(oracle, stored, outcome, gone, tally):
    """Those of the pods that have gone, and any with which kube-scheduler overdrew a counter."""
    for pod in gone:
        own = f"{pod['metadata']['name']}-"
        claims = oracle.claims.of(pod)
        oracle.claims.release(each for each in claims if each["metadata"]["name"].startswith(own))
    inventory = Inventory(stored.of_kind("ResourceSlice"), stored.of_kind("ResourceClaim"))
    if outcome.node and (excesses := inventory.overcommitted()):
        assert all(" of counter " in each for each in excesses), excesses
        tally.changes["other: 1.34 overdrew a counter, and its allocation was taken back"] += 1
        oracle.claims.release(outcome.claims)
