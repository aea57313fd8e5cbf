"""Plays a scenario to both schedulers, which go on from one state after each decision."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from random import Random

from pyscheduler.testing.control_plane import ControlPlane
from tests.parity.comparison import differences
from tests.parity.generators import make_scenario
from tests.parity.oracle import Oracle
from tests.parity.scenario import Scenario, key_of
from tests.parity.stored import StoredObjects
from tests.parity.subject import Subject
from tests.parity.tally import Tally


@dataclass
class Disagreement:
    differences: list[str]
    scenario: Scenario
    """The cluster just before the decision, and that one pod."""


def run(control_plane, plan):
    """`plan` lists each scenario's seed and number of pods. Returns a tally and disagreements."""
    tally, disagreements = Tally(), []
    for seed, offer_count in plan:
        scenario, possible_features = make_scenario(seed, offer_count)
        tally.features.update(dict.fromkeys(possible_features, 0))
        if disagreement := play(control_plane, scenario, tally):
            disagreements.append(disagreement)
    return tally, disagreements


def run_alone(plan):
    with ControlPlane(kubelet=False) as control_plane:
        return run(control_plane, plan)


def play(control_plane, scenario, tally):
    """Stops at the first disagreement, after which the two states may differ, and returns it."""
    random, changes = Random(scenario.seed), {}
    stored = StoredObjects(control_plane.client)
    with ExitStack() as cleanup:
        cleanup.callback(stored.clear)
        oracle = cleanup.enter_context(closing(Oracle(control_plane, stored, scenario)))
        subject = Subject(scenario.profiles, [*stored.foundations, *stored])
        cleanup.callback(subject.close)
        stored.listener = changes.__setitem__
        oracle.wait_until_ready()
        crowd = len(stored.of_kind("Node")) * random.uniform(1.5, 4)
        for offer in scenario.offers:
            subject.apply(changes)
            changes.clear()
            before = list(stored)
            pod = oracle.offer(offer.pod)
            theirs = oracle.outcome(pod)
            ours = subject.decide(pod, theirs.node)
            tally.add(offer, theirs)
            if found := differences(theirs, ours):
                objects = [stored.as_manifest(each) for each in before]
                case = replace(scenario, objects=objects, offers=[offer])
                return Disagreement(found, case)
            others = [each for each in oracle.residents() if key_of(each) != key_of(pod)]
            if theirs.node:
                oracle.keep(pod, theirs, random.sample(others, 1 if len(others) > crowd else 0))
            else:
                victims = [each for each in others if key_of(each) in theirs.victims]
                oracle.withdraw(pod, theirs, victims if random.random() < 0.8 else [])
        subject.apply(changes)
        subject.check()
    return None
