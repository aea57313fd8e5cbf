"""Classes, drivers, volumes and claims, and the pod volumes that use them."""

from collections import defaultdict

from tests.parity.generators.selectors import match_labels
from tests.parity.generators.vocabulary import (
    BETA_ZONE,
    HOSTNAME,
    NODE_LABELS,
    REGION,
    ZONE,
    manifest,
    timestamp,
)
from tests.parity.scenario import BIND_COMPLETED, SELECTED_NODE

_STORAGE = "storage.k8s.io/v1"
_DRIVER, _METERED_DRIVER = "plain.csi.example.com", "metered.csi.example.com"
_PROVISIONERS = {
    "static": "kubernetes.io/no-provisioner",
    "dynamic": _DRIVER,
    "zonal": _DRIVER,
    "metered": _METERED_DRIVER,
}
_VOLUME_LABELS = {"speed": ["fast", "slow"]}


class Storage:
    """`objects` grows as pods are given volumes."""

    def __init__(self, dice, node_names):
        self._dice = dice
        self._nodes = node_names
        self._shareable = defaultdict(list)
        # No two volumes are the same size, since upstream chooses among equals by map order.
        self._sizes = iter(dice.sample(range(1000, 9000), 4000))
        self.objects = [*self._classes(), *self._drivers()]
        for _ in range(dice.randint(6, 14)):
            self._volume(dice.choice(["static", "static", "static", "dynamic"]))

    def volumes(self, pod_name, namespace, *, placed):
        count = self._dice.choice([1, 1, 1, 2, 3])
        sources = [self._source(f"{pod_name}-v{n}", namespace, placed) for n in range(count)]
        return [{"name": f"v{number}", **source} for number, source in enumerate(sources)]

    def ephemeral_volume(self, pod_name, namespace):
        dice = self._dice
        spec = self._claim_spec(dice.choice(list(_PROVISIONERS)))
        if not dice.feature("volume: ephemeral, claim not made yet", 0.2):
            owner = {"apiVersion": "v1", "kind": "Pod", "name": pod_name, "controller": True}
            self._claim(f"{pod_name}-scratch", namespace, spec, {"ownerReferences": [owner]})
        return {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}

    def _source(self, name, namespace, placed):
        dice = self._dice
        if dice.chance(0.2):
            return self._inline_disk()
        if self._shareable[namespace] and dice.feature("volume: shared claim", 0.3):
            name = dice.choice(self._shareable[namespace])
        elif placed or dice.feature("volume: bound claim", 0.35):
            self._bound_claim(name, namespace)
            self._shareable[namespace].append(name)
        elif dice.chance(0.12):
            self._unusable_claim(name, namespace)
        else:
            self._waiting_claim(name, namespace)
        return {"persistentVolumeClaim": {"claimName": name}}

    def _inline_disk(self):
        dice = self._dice
        disk = dice.choice(["a", "b"])
        sources = {
            "awsElasticBlockStore": {"volumeID": f"vol-{disk}"},
            "gcePersistentDisk": {"pdName": disk},
            "iscsi": {"targetPortal": "portal", "iqn": f"iqn.2020-01.com.example:{disk}", "lun": 0},
            "rbd": {"monitors": dice.some(["m1", "m2", "m3"], 2), "image": disk},
            "csi": {"driver": _DRIVER},
        }
        kind = dice.variant("volume: inline", list(sources))
        return {kind: sources[kind] | {"readOnly": dice.chance(0.5)}}

    def _bound_claim(self, name, namespace):
        dice = self._dice
        spec = self._claim_spec(dice.choice(["immediate", "dynamic", "metered"]))
        if dice.feature("volume: ReadWriteOncePod", 0.25):
            spec["accessModes"] = ["ReadWriteOncePod"]
        spec["volumeName"] = "gone"
        if not dice.feature("volume: bound to a missing volume", 0.03):
            volume = self._volume(spec["storageClassName"], (namespace, name), "Bound")
            spec["volumeName"] = volume["metadata"]["name"]
            if dice.feature("volume: zone labels", 0.4):
                key = dice.choice([ZONE, BETA_ZONE, REGION])
                values = dice.some(NODE_LABELS[REGION if key == REGION else ZONE], 2)
                volume["metadata"]["labels"][key] = "__".join(values)
        self._claim(name, namespace, spec, {"annotations": {BIND_COMPLETED: "yes"}})

    def _waiting_claim(self, name, namespace):
        dice = self._dice
        class_name = dice.variant("volume: waits for a consumer,", list(_PROVISIONERS))
        spec, metadata = self._claim_spec(class_name), {}
        if dice.feature("volume: reserved for its claim", 0.1):
            volume = self._volume(class_name, (namespace, name))
            volume["spec"]["capacity"]["storage"] = "10Gi"
            spec["volumeMode"] = volume["spec"]["volumeMode"]
        elif dice.feature("volume: selected node", 0.08):
            metadata["annotations"] = {SELECTED_NODE: dice.choice(self._nodes)}
        elif dice.feature("volume: claim selector", 0.15):
            spec["selector"] = {"matchLabels": match_labels(dice, _VOLUME_LABELS)}
        self._claim(name, namespace, spec, metadata)

    def _unusable_claim(self, name, namespace):
        faults = ["missing", "immediate", "classless", "half-bound", "lost", "terminating"]
        fault = self._dice.variant("volume: claim is", faults)
        if fault == "missing":
            return
        class_name = {"immediate": "immediate", "classless": "gone"}.get(fault, "dynamic")
        claim = self._claim(name, namespace, self._claim_spec(class_name), {})
        if fault in ("half-bound", "lost"):
            claim["spec"]["volumeName"] = self._volume("immediate")["metadata"]["name"]
        if fault == "lost":
            claim["status"] = {"phase": "Lost"}
        if fault == "terminating":
            claim["metadata"] |= {"finalizers": ["a.io/hold"], "deletionTimestamp": timestamp(0)}

    def _claim_spec(self, class_name):
        dice = self._dice
        return {
            "storageClassName": class_name,
            "accessModes": ["ReadWriteMany" if dice.chance(0.1) else "ReadWriteOnce"],
            "volumeMode": "Block" if dice.chance(0.05) else "Filesystem",
            "resources": {"requests": {"storage": f"{dice.randint(1, 6)}Gi"}},
        }

    def _claim(self, name, namespace, spec, metadata):
        claim = manifest("v1", "PersistentVolumeClaim", name, namespace, metadata, spec=spec)
        self.objects.append(claim)
        return claim

    def _volume(self, class_name, claim=None, phase="Available"):
        dice, size = self._dice, next(self._sizes)
        name = f"volume-{size}"
        driver = _METERED_DRIVER if class_name == "metered" else _DRIVER
        spec = {
            "storageClassName": class_name,
            "capacity": {"storage": f"{size}Mi"},
            "accessModes": ["ReadWriteOnce", *(["ReadWriteMany"] if dice.chance(0.4) else [])],
            "volumeMode": "Block" if dice.chance(0.08) else "Filesystem",
            "csi": {"driver": driver, "volumeHandle": name},
        }
        if dice.feature("volume: node affinity", 0.5):
            key, values = dice.choice([(HOSTNAME, self._nodes), (ZONE, NODE_LABELS[ZONE])])
            requirement = {"key": key, "operator": "In", "values": dice.some(values, 2)}
            terms = [{"matchExpressions": [requirement]}]
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        if claim:
            kind = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
            spec["claimRef"] = kind | {"namespace": claim[0], "name": claim[1]}
        elif dice.chance(0.08):
            phase = "Released"
        metadata = {"labels": match_labels(dice, _VOLUME_LABELS)}
        volume = manifest(
            "v1", "PersistentVolume", name, None, metadata, spec=spec, status={"phase": phase}
        )
        self.objects.append(volume)
        return volume

    def _classes(self):
        yield manifest(_STORAGE, "StorageClass", "immediate", provisioner=_DRIVER)
        for name, provisioner in _PROVISIONERS.items():
            fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
            if name == "zonal":
                zones = {"key": ZONE, "values": self._dice.some(NODE_LABELS[ZONE], 2)}
                fields["allowedTopologies"] = [{"matchLabelExpressions": [zones]}]
            yield manifest(_STORAGE, "StorageClass", name, **fields)

    def _drivers(self):
        dice = self._dice
        yield manifest(_STORAGE, "CSIDriver", _METERED_DRIVER, spec={"storageCapacity": True})
        for zone in NODE_LABELS[ZONE]:
            fields = {"storageClassName": "metered", "capacity": f"{dice.randint(1, 8)}Gi"}
            if dice.chance(0.9):
                fields["nodeTopology"] = {"matchLabels": {ZONE: zone}}
            if dice.chance(0.3):
                fields["maximumVolumeSize"] = f"{dice.randint(1, 8)}Gi"
            yield manifest(_STORAGE, "CSIStorageCapacity", zone, "one", **fields)
        for node in self._nodes:
            if dice.feature("volume: attach limits", 0.7):
                drivers = [
                    {"name": name, "nodeID": node, "allocatable": {"count": dice.randint(0, 3)}}
                    for name in dice.some([_DRIVER, _METERED_DRIVER], 2)
                ]
                yield manifest(_STORAGE, "CSINode", node, spec={"drivers": drivers})

    def attachments(self):
        dice = self._dice
        volumes = [each for each in self.objects if each["kind"] == "PersistentVolume"]
        for volume in dice.some(volumes, 4, least=0):
            dice.features.add("volume: VolumeAttachment")
            name = volume["metadata"]["name"]
            spec = {
                "attacher": volume["spec"]["csi"]["driver"],
                "nodeName": dice.choice(self._nodes),
                "source": {"persistentVolumeName": name},
            }
            yield manifest(_STORAGE, "VolumeAttachment", name, spec=spec)
