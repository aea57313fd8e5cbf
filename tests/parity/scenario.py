"""What both schedulers are given, and what each of them answers."""

from dataclasses import dataclass, field

from tests.support.inventory import device_id, results_of

GATE = [{"name": "example.com/not-offered-yet"}]
SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
FINALIZER = "resource.kubernetes.io/delete-protection"


@dataclass
class Offer:
    pod: dict
    """A new pod, or a gated one among the scenario's objects, whose gate is then lifted."""
    features: set[str] = field(default_factory=set)


@dataclass
class Scenario:
    """Manifests may have a status and a deletionTimestamp. References to a UID go by name."""

    seed: str
    profiles: list[dict]
    objects: list[dict]
    offers: list[Offer]
    alpha: bool = False
    """Whether it needs the alpha gates."""


@dataclass
class Outcome:
    """A pod's first scheduling attempt, and what the scheduler wrote because of it."""

    node: str | None = None
    feasible: set[str] = field(default_factory=set)
    scores: dict[str, dict[str, int]] = field(default_factory=dict)
    """Plugin → node → weighted score."""
    volumes: dict[str, str] = field(default_factory=dict)
    """Unbound claim → the volume that it was given, or the node to provision one on."""
    pod: dict = field(default_factory=dict)
    claims: list[dict] = field(default_factory=list)
    """The pod and its device claims, as the attempt left them."""
    announced: str | None = None
    """After a success: the pod's nominated node."""
    refusals: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Node → reasons. Only pyscheduler gives these."""
    message: str = ""
    victims: set[str] = field(default_factory=set)
    """The pods that began to terminate."""
    nominations: dict[str, str] = field(default_factory=dict)
    """After a failure: the nominated node of every pending pod that has one."""


def identity(manifest):
    metadata = manifest["metadata"]
    return manifest["kind"], metadata.get("namespace", ""), metadata["name"]


def key_of(manifest):
    return "/".join(identity(manifest)[1:])


def is_terminating(manifest):
    return "deletionTimestamp" in manifest["metadata"]


def claim_names(pod):
    for volume in pod["spec"].get("volumes", ()):
        if "persistentVolumeClaim" in volume:
            yield volume["persistentVolumeClaim"]["claimName"]
        elif "ephemeral" in volume:
            yield f"{pod['metadata']['name']}-{volume['name']}"


def device_claims(pod, claims):
    """In the pod's order, which is the order of the search."""
    names = [entry["resourceClaimName"] for entry in pod["spec"].get("resourceClaims", ())]
    wanted = [(pod["metadata"]["namespace"], name) for name in names]
    found = [claim for claim in claims if identity(claim)[1:] in wanted]
    return sorted(found, key=lambda claim: wanted.index(identity(claim)[1:]))


def awaits_conditions(claim):
    met = {
        (device_id(device), condition["type"])
        for device in claim.get("status", {}).get("devices", ())
        for condition in device["conditions"]
        if condition["status"] == "True"
    }
    return any(
        (device_id(result), condition) not in met
        for result in results_of(claim)
        for condition in result.get("bindingConditions", ())
    )


def unbound_claims(pod, claims):
    wanted = {(pod["metadata"]["namespace"], name) for name in claim_names(pod)}
    return [
        claim
        for claim in claims
        if identity(claim)[1:] in wanted
        and BIND_COMPLETED not in claim["metadata"].get("annotations", {})
    ]


def volume_choices(claims, volumes):
    """What has been written for each of these claims, if anything."""
    choices = {}
    for claim in claims:
        _, namespace, name = identity(claim)
        chosen = [
            f"volume {volume['metadata']['name']}"
            for volume in volumes
            if (ref := volume["spec"].get("claimRef"))
            and (ref["namespace"], ref["name"]) == (namespace, name)
        ]
        if node := claim["metadata"].get("annotations", {}).get(SELECTED_NODE):
            chosen.append(f"provision on {node}")
        if chosen:
            choices[name] = ", ".join(sorted(chosen))
    return choices


def nominations(pods):
    return {
        key_of(pod): node
        for pod in pods
        if not pod["spec"].get("nodeName")
        and (node := pod.get("status", {}).get("nominatedNodeName"))
    }
