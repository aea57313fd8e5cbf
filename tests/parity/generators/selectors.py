"""Label selectors, node affinity, inter-pod affinity and spread constraints."""

from tests.parity.generators.vocabulary import (
    NAMESPACE_LABELS,
    NAMESPACES,
    NODE_LABELS,
    POD_LABELS,
    TOPOLOGY_KEYS,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_SET_OPERATORS = ["In", "NotIn", "Exists", "DoesNotExist"]


def _requirement(dice, labels, operator):
    if operator in ("Gt", "Lt"):
        return {"key": "cores", "operator": operator, "values": [dice.choice(["4", "8", "12"])]}
    key = dice.choice(list(labels))
    values = {"values": dice.some(labels[key], 2)} if operator.endswith("In") else {}
    return {"key": key, "operator": operator, **values}


def match_labels(dice, labels):
    key = dice.choice(list(labels))
    return {key: dice.choice(labels[key])}


def label_selector(dice, labels=POD_LABELS):
    if dice.feature("selector: empty", 0.06):
        return {}
    selector = {"matchLabels": match_labels(dice, labels)} if dice.chance(0.6) else {}
    if not selector or dice.chance(0.15):
        operator = dice.variant("selector:", _SET_OPERATORS)
        selector["matchExpressions"] = [_requirement(dice, labels, operator)]
    return selector


def _node_term(dice, node_names):
    if dice.feature("node affinity: empty term", 0.03):
        return {}
    term = {}
    if node_names and dice.feature("node affinity: matchFields", 0.2):
        term["matchFields"] = [
            {"key": "metadata.name", "operator": operator, "values": [dice.choice(node_names)]}
            for operator in dice.choices(["In", "NotIn"], [3, 1], k=dice.choice([1, 1, 1, 2]))
        ]
    if not term or dice.chance(0.2):
        operators = [*_SET_OPERATORS, "Gt", "Lt"]
        term["matchExpressions"] = [
            _requirement(dice, NODE_LABELS, dice.variant("node affinity:", operators))
            for _ in range(dice.choice([1, 1, 2]))
        ]
    return term


def node_affinity(dice, node_names, required, preferred):
    """`required` and `preferred` are probabilities."""
    affinity = {}
    if dice.feature("node affinity: required", required):
        terms = dice.several(lambda: _node_term(dice, node_names), 3)
        affinity[REQUIRED] = {"nodeSelectorTerms": terms}
    if dice.feature("node affinity: preferred", preferred):
        affinity[PREFERRED] = dice.several(
            lambda: {"weight": dice.randint(1, 100), "preference": _node_term(dice, node_names)}, 3
        )
    return affinity


def _pod_term(dice):
    term = {"topologyKey": dice.choice(TOPOLOGY_KEYS)}
    if not dice.feature("pod affinity: null selector", 0.03):
        term["labelSelector"] = label_selector(dice)
        if dice.chance(0.15):
            term[dice.variant("pod affinity:", ["matchLabelKeys", "mismatchLabelKeys"])] = ["rev"]
    if dice.feature("pod affinity: namespaces", 0.2):
        term["namespaces"] = dice.some(list(NAMESPACES), 2)
    if dice.feature("pod affinity: namespaceSelector", 0.2):
        term["namespaceSelector"] = label_selector(dice, NAMESPACE_LABELS)
    return term


def pod_affinity(dice, kind, required, preferred):
    affinity = {}
    if dice.feature(f"{kind}: required", required):
        affinity[REQUIRED] = [_pod_term(dice) for _ in range(dice.choice([1, 1, 2]))]
    if dice.feature(f"{kind}: preferred", preferred):
        affinity[PREFERRED] = dice.several(
            lambda: {"weight": dice.randint(1, 100), "podAffinityTerm": _pod_term(dice)}, 2
        )
    return affinity


def spread_constraints(dice, *, selectors=True):
    """A profile's default constraints have no selectors."""
    pairs = [(key, when) for key in TOPOLOGY_KEYS for when in ("DoNotSchedule", "ScheduleAnyway")]
    constraints = []
    for key, when in dice.some(pairs, 3):
        dice.features.add(f"spread: {when}")
        each = {"topologyKey": key, "whenUnsatisfiable": when, "maxSkew": dice.choice([1, 1, 2, 4])}
        if when == "DoNotSchedule" and dice.feature("spread: minDomains", 0.25):
            each["minDomains"] = dice.randint(1, 5)
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            if dice.chance(0.4):
                each[policy] = dice.variant(f"spread: {policy}", ["Honor", "Ignore"])
        if selectors and not dice.feature("spread: null selector", 0.04):
            each["labelSelector"] = label_selector(dice)
            if dice.feature("spread: matchLabelKeys", 0.25):
                each["matchLabelKeys"] = dice.some(["rev", "absent"], 2)
        constraints.append(each)
    return constraints
