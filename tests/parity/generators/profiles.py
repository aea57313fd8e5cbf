"""One profile for each of NodeResourcesFit's strategies, with random args for the rest."""

from tests.parity.generators.selectors import node_affinity, spread_constraints
from tests.parity.generators.vocabulary import FPGA, GPU, HUGEPAGES

_RESOURCES = ["cpu", "memory", "ephemeral-storage", GPU, FPGA, HUGEPAGES]


def make_profiles(dice, *, alpha):
    """Yields each profile with its features."""
    for strategy in ("LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"):
        with dice.recording() as features:
            features.add(f"profile: {strategy}")
            args = {
                "NodeResourcesFit": _fit_args(dice, strategy),
                "NodeResourcesBalancedAllocation": _balance_args(dice),
                "NodeAffinity": _node_affinity_args(dice),
                "PodTopologySpread": _spread_args(dice),
                "InterPodAffinity": _pod_affinity_args(dice),
                "VolumeBinding": _volume_args(dice) if alpha else {},
            }
        plugin_config = [{"name": name, "args": each} for name, each in args.items() if each]
        yield {"schedulerName": strategy.lower(), "pluginConfig": plugin_config}, features


def _fit_args(dice, name):
    strategy = {"type": name}
    if dice.feature("profile: Fit resource weights", 0.6):
        strategy["resources"] = [
            {"name": resource, "weight": dice.choice([1, 2, 3, 7, 100])}
            for resource in dice.some(_RESOURCES, 5)
        ]
    if name == "RequestedToCapacityRatio":
        strategy["requestedToCapacityRatio"] = {"shape": _shape(dice)}
    args = {"scoringStrategy": strategy}
    if dice.feature("profile: ignoredResources", 0.25):
        args["ignoredResources"] = dice.some([GPU, HUGEPAGES, "cpu"], 2)
    if dice.feature("profile: ignoredResourceGroups", 0.25):
        args["ignoredResourceGroups"] = [FPGA.partition("/")[0]]
    return args


def _shape(dice):
    points = sorted(dice.some([0, 10, 33, 50, 85, 100], 4))
    return [{"utilization": each, "score": dice.randint(0, 10)} for each in points]


def _volume_args(dice):
    return {"shape": _shape(dice)} if dice.feature("profile: VolumeBinding shape", 0.5) else {}


def _balance_args(dice):
    if not dice.feature("profile: BalancedAllocation resources", 0.5):
        return {}
    return {"resources": [{"name": name, "weight": 1} for name in dice.some(_RESOURCES, 6, 2)]}


def _node_affinity_args(dice):
    if not dice.feature("profile: addedAffinity", 0.3):
        return {}
    with dice.recording():
        return {"addedAffinity": node_affinity(dice, ["node-0", "node-1"], 0.4, 0.8)}


def _spread_args(dice):
    if dice.variant("profile: spread defaults", ["System", "List"]) == "System":
        return {}
    with dice.recording():
        constraints = spread_constraints(dice, selectors=False) if dice.chance(0.9) else []
    return {"defaultingType": "List", "defaultConstraints": constraints}


def _pod_affinity_args(dice):
    args = {}
    if dice.feature("profile: hardPodAffinityWeight", 0.5):
        args["hardPodAffinityWeight"] = dice.choice([0, 5, 100])
    if dice.feature("profile: ignorePreferredTermsOfExistingPods", 0.3):
        args["ignorePreferredTermsOfExistingPods"] = True
    return args
