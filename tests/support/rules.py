"""Short ways to write the rules between pods."""

HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def term(app, key=HOST, **fields):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key, **fields}


def spread(app, key=ZONE, *, max_skew=1, hard=True, **fields):
    when = "DoNotSchedule" if hard else "ScheduleAnyway"
    return {**term(app, key), "maxSkew": max_skew, "whenUnsatisfiable": when, **fields}


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def prefer(weight, *terms):
    """A negative weight is anti-affinity."""
    weighted = [{"weight": abs(weight), "podAffinityTerm": each} for each in terms]
    return {"podAffinity" if weight > 0 else "podAntiAffinity": {PREFERRED: weighted}}


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def budget(app, allowed):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": app}}},
        "status": {"disruptionsAllowed": allowed},
    }


def priority_class(name, value):
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
    }
