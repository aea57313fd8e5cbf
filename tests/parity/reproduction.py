"""Shrinks a disagreement, and saves it as a file that can be replayed."""

import time
from dataclasses import replace

import yaml

from tests.parity.runner import play
from tests.parity.scenario import Offer, Scenario, claim_names, device_claims, identity
from tests.parity.tally import Tally

_PRINTED_LINES = 300


def shrink(control_plane, disagreement, seconds):
    """Drop objects for as long as the schedulers still disagree. Each try asks both again."""
    deadline = time.monotonic() + seconds
    best = replace(disagreement, scenario=_relevant(disagreement.scenario))
    pod = best.scenario.offers[0].pod
    # Without its device claims the pod would be gated, and never have an attempt.
    claims = [each for each in best.scenario.objects if each["kind"] == "ResourceClaim"]
    needed = set(map(identity, [pod, *device_claims(pod, claims)]))

    def try_without(dropped):
        nonlocal best
        dropped = set(dropped) - needed
        objects = [each for each in best.scenario.objects if identity(each) not in dropped]
        if time.monotonic() > deadline or len(objects) == len(best.scenario.objects):
            return
        if any(each["kind"] == "Node" for each in objects):
            smaller = _relevant(replace(best.scenario, objects=objects))
            best = play(control_plane, smaller, Tally()) or best

    def remaining(*kinds):
        return [identity(o) for o in best.scenario.objects if not kinds or o["kind"] in kinds]

    try_without(set(remaining()) - set(remaining("Node", "Pod")))
    try_without(remaining("Pod"))
    for node in remaining("Node"):
        try_without([node])
    size = len(remaining())
    while size := size // 2:
        targets = [each for each in remaining() if each[0] != "Node"]
        for start in range(0, len(targets), size):
            try_without(targets[start : start + size])
    return best


def _relevant(scenario):
    """Without other profiles, pods that are on no node, and claims that no pod uses."""
    pod = scenario.offers[0].pod
    nodes = {each["metadata"]["name"] for each in scenario.objects if each["kind"] == "Node"}
    pods = [
        each
        for each in scenario.objects
        if each["kind"] == "Pod"
        and (
            identity(each) == identity(pod)
            or each["spec"].get("nodeName", each.get("status", {}).get("nominatedNodeName"))
            in nodes
        )
    ]
    claims = {name for each in [pod, *pods] for name in claim_names(each)}

    def matters(each):
        kind, _, name = identity(each)
        if kind == "PersistentVolume" and "claimRef" in each["spec"]:
            return each["spec"]["claimRef"]["name"] in claims or name in attached
        wanted = {"Pod": (), "PersistentVolumeClaim": claims, "CSINode": nodes}
        return kind not in wanted or name in wanted[kind]

    attached = {identity(o)[2] for o in scenario.objects if o["kind"] == "VolumeAttachment"}
    used = {
        each["spec"].get("schedulerName") for each in [pod, *pods] if "nodeName" not in each["spec"]
    }
    return replace(
        scenario,
        profiles=[each for each in scenario.profiles if each["schedulerName"] in used],
        objects=[*filter(matters, scenario.objects), *pods],
    )


def report(disagreement, folder, *, with_objects=True):
    """Saves the reproduction in `folder`, and returns what to print."""
    scenario = disagreement.scenario
    pod = scenario.offers[0].pod
    content = {"pod": pod, "profiles": scenario.profiles, "objects": scenario.objects}
    content["alpha"] = scenario.alpha
    text = yaml.safe_dump(content, sort_keys=False, default_flow_style=None, width=100)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{scenario.seed}.yaml"
    path.write_text(text)
    lines = text.splitlines() if with_objects else []
    if len(lines) > _PRINTED_LINES:
        lines[_PRINTED_LINES:] = [f"# The rest is in {path}"]
    return "\n".join(
        [
            *lines,
            f"The schedulers disagree about {pod['metadata']['name']} of {scenario.seed}:",
            *(f"  {each}" for each in disagreement.differences),
            f"Replay it with: python -m tests.parity --replay {path}",
        ]
    )


def load(path):
    content = yaml.safe_load(path.read_text())
    offers, alpha = [Offer(content["pod"])], content.get("alpha", False)
    return Scenario(path.stem, content["profiles"], content["objects"], offers, alpha)
