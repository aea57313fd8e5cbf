"""What selects pods from outside: Services, controllers and disruption budgets."""

from tests.parity.generators.selectors import label_selector, match_labels
from tests.parity.generators.vocabulary import POD_LABELS, manifest, pick_namespace, timestamp

CONTROLLERS = {"ReplicaSet": "apps/v1", "StatefulSet": "apps/v1", "ReplicationController": "v1"}


def make_services(dice):
    for number in range(dice.randint(0, 3)):
        spec = {"clusterIP": "None"}
        if dice.feature("spread: Service", 0.85):
            spec["selector"] = match_labels(dice, POD_LABELS)
        yield manifest("v1", "Service", f"service-{number}", pick_namespace(dice), spec=spec)


def make_controllers(dice):
    """One of each kind, named for it, in the busiest namespace."""
    for kind, api_version in CONTROLLERS.items():
        labels = match_labels(dice, POD_LABELS)
        selector = labels
        if kind != "ReplicationController":
            expressions = [{"key": k, "operator": "In", "values": [v]} for k, v in labels.items()]
            selector = dice.choice([{"matchLabels": labels}, {"matchExpressions": expressions}])
        template = {
            "metadata": {"labels": labels},
            "spec": {"containers": [{"name": "main", "image": "app:1"}]},
        }
        spec = {"selector": selector, "template": template}
        yield manifest(api_version, kind, kind.lower(), "one", spec=spec)


def make_budgets(dice, residents):
    names = [pod["metadata"]["name"] for pod in residents]
    for number in range(dice.randint(0, 4)):
        spec = {"minAvailable": 1}
        if dice.feature("preemption: disruption budget", 0.9):
            spec["selector"] = label_selector(dice)
        status = {"disruptionsAllowed": dice.choice([0, 0, 1, 2])}
        if dice.feature("preemption: disruptedPods", 0.3):
            status["disruptedPods"] = dict.fromkeys(dice.some(names, 6), timestamp(0))
        where = (f"budget-{number}", pick_namespace(dice))
        yield manifest("policy/v1", "PodDisruptionBudget", *where, spec=spec, status=status)
