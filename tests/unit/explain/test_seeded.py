"""On random clusters, what `explain` says is what the scheduler then does."""

from collections import Counter

from pyscheduler.offline.world.defaults import PodDefaults
from pyscheduler.testing import InProcessScheduler
from tests.parity.generators import make_scenario
from tests.parity.generators.vocabulary import foundations
from tests.parity.scenario import GATE, identity, key_of


def cases(seed):
    scenario, _ = make_scenario(f"explain-{seed}", 8)
    defaults = PodDefaults(foundations())
    objects = [defaults.apply(each) if each["kind"] == "Pod" else each for each in scenario.objects]
    for offer in scenario.offers:
        pod = defaults.apply(offer.pod)
        pod["spec"]["schedulingGates"] = GATE
        others = [each for each in objects if identity(each) != identity(pod)]
        yield {"profiles": scenario.profiles}, [*foundations(), *others, pod]


def first_attempt(config, objects, change=None):
    pod = key_of(objects[-1])
    with InProcessScheduler(config=config) as scheduler:
        scheduler.add(*objects)
        if change:
            scheduler.patch("Pod", pod, change.pod_patch)
            scheduler.patch("Node", change.node, change.node_patch)
            for other in change.remove:
                scheduler.delete("Pod", other)
        scheduler.patch("Pod", pod, {"spec": {"schedulingGates": None}})
        return scheduler.attempts(pod)[0]


def test_the_rules_are_the_schedulers_and_the_suggested_change_makes_the_pod_fit(explain):
    cures = Counter()
    for seed in range(12):
        for config, objects in cases(seed):
            report = explain(*objects, config=config)
            case = (seed, report)
            assert not any("hook failed" in str(rule) for rule in report.rules), case
            nodes = {each["metadata"]["name"] for each in objects if each["kind"] == "Node"}
            unrejected = nodes.difference(*(rule.nodes for rule in report.rules))
            if "status" not in objects[-1]:  # or only its nominated node is tried
                assert unrejected == first_attempt(config, objects).feasible, case
            if change := report.change:
                feasible = first_attempt(config, objects, change).feasible
                assert change.node in feasible or (feasible and "status" in objects[-1]), case
                cures.update(step.split()[0] for step in change.steps)
    assert cures.total() >= 15, cures
    assert {"lower", "drop", "remove"} <= cures.keys(), cures
