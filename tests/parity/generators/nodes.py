"""Nodes, some of which lack a label or a resource that the others have."""

from tests.parity.generators.vocabulary import (
    EFFECTS,
    FPGA,
    GPU,
    HOSTNAME,
    HUGEPAGES,
    IMAGES,
    NODE_LABELS,
    TAINT_KEYS,
    manifest,
)


def make_nodes(dice):
    # One size per image: upstream keeps whichever it hears of first.
    sizes = {image: dice.randint(5, 2500) * 2**20 + dice.randint(0, 999) for image in IMAGES}
    # Far below 100 nodes, kube-scheduler samples neither feasible nodes nor candidates.
    return [_node(dice, f"node-{number}", sizes) for number in range(dice.randint(4, 14))]


def _node(dice, name, image_sizes):
    labels = {key: dice.choice(values) for key, values in NODE_LABELS.items()} | {HOSTNAME: name}
    if dice.feature("node: lacks labels", 0.3):
        for key in dice.some(list(labels), 4):
            del labels[key]
    allocatable = {
        "cpu": dice.choice(["2", "3920m", "4", "7910m"]),
        "memory": dice.choice(["4Gi", "7654321Ki", "8G", "16Gi"]),
        "pods": dice.choice(["4", "8", "110", "110"]),
        "ephemeral-storage": dice.choice(["10Gi", "50G"]),
    }
    if dice.feature("node: lacks a basic resource", 0.1):
        del allocatable[dice.choice(["cpu", "memory", "ephemeral-storage"])]
    for resource, amounts in {GPU: "0248", FPGA: "13", HUGEPAGES: ["128Mi", "1Gi"]}.items():
        if dice.chance(0.6):
            allocatable[resource] = dice.choice(amounts)
    taints = [
        {"key": key, "value": dice.choice(["", "a", "b"]), "effect": effect}
        for key in TAINT_KEYS
        for effect in EFFECTS
        if dice.feature(f"node: {effect} taint", 0.2 if effect == "PreferNoSchedule" else 0.035)
    ]
    images = [
        {"names": [image], "sizeBytes": size}
        for image, size in image_sizes.items()
        if dice.feature("node: images", 0.4)
    ]
    return manifest(
        "v1",
        "Node",
        name,
        metadata={"labels": labels},
        spec={"taints": taints, "unschedulable": dice.feature("node: cordoned", 0.07)},
        status={"capacity": allocatable, "allocatable": allocatable, "images": images},
    )
