"""Slices, claims and extended resources that use the features behind 1.34's alpha gates."""

from collections import defaultdict
from itertools import count

from tests.parity.extended import ANNOTATION
from tests.parity.generators.devices import GPU, GROUP, IS_REAL, MEANINGS, NIC, as_selectors
from tests.parity.generators.vocabulary import HUGEPAGES, NODE_LABELS, ZONE, manifest, timestamp
from tests.parity.scenario import FINALIZER, GATE

READY, FAILURE = "example.com/Attached", "example.com/AttachFailed"
LONG_AGO = timestamp(0)
_FAR_AHEAD = "2200-01-01T00:00:00Z"
_CONDITIONS = {"bindingConditions": [READY], "bindingFailureConditions": [FAILURE]}
# Not the names that the profiles score by.
_RESOURCES = {"gpu": "example.com/card", "nic": "example.com/link"}
_SHARING = [each for each in MEANINGS if "allowMultipleAllocations" in each]
_OTHER = [each for each in MEANINGS if "isGreaterThan" in each or "orValue" in each]
_TAINT_KEYS = ["example.com/unhealthy", "maintenance"]
_TAINT_EFFECTS = ["NoSchedule", "NoExecute"]
# Each partition of a card, with the memory blocks and the engines that it takes.
_PARTITIONS = [("0123", 7), ("01", 3), ("23", 4), ("0", 1), ("1", 2), ("2", 2), ("3", 2)]
_POLICIES = [
    None,
    {"default": "2Gi"},
    {"default": "4Gi", "validValues": ["2Gi", "4Gi", "5500M"]},
    {"default": "4Gi", "validRange": {"min": "4G", "max": "6Gi"}},
    {"default": "3Gi", "validRange": {"min": "3Gi"}},
    {"default": "1Gi", "validRange": {"min": "1Gi", "step": "5Gi"}},
    {"default": "2Gi", "validRange": {"min": "2Gi", "step": "2Gi", "max": "4Gi"}},
]
# As many as one request can get of a driver on a node. See upstream_changes for why.
_PADDING = {GPU: 8, NIC: 10}
_ROOMY = {"memory": {"value": "1Pi"}, "cores": {"value": "1M"}}


class GatedDevices:
    """`objects` grows as pods are given claims."""

    def __init__(self, dice, nodes):
        self._dice = dice
        self._nodes = [each["metadata"]["name"] for each in nodes]
        self._serial = count()
        self._shareable = defaultdict(list)
        self._spare = []
        # A cluster that lacks a feature takes other paths through the scheduler.
        kinds = ("shares", "partitions", "taints", "binding conditions")
        self._has = {kind for kind in kinds if dice.feature(f"devices: {kind}", 0.75)}
        self._sharing, self._policies = dice.choice([0.4, 0.9]), dice.some(_POLICIES, 4, least=2)
        self.objects = list(self._classes())
        for node in self._nodes:
            self._local_pools(node)
        self._remote_pools()
        if "taints" in self._has:
            self.objects += [self._taint_rule(number) for number in range(dice.randint(0, 3))]
        self._add_device_plugins(nodes)
        roomy = dice.feature("devices: scarcer than CPU and memory", 0.75)
        for allocatable in (node["status"]["allocatable"] for node in nodes):
            allocatable |= {"cpu": "16", "memory": "64Gi", "pods": "110"} if roomy else {}
            allocatable.setdefault(HUGEPAGES, "0")  # see upstream_changes

    def suit(self, pod):
        # A nominated node is tried alone, so a difference there would show on all the others.
        return "status" not in pod and self._dice.chance(0.9)

    def equip(self, pod):
        dice = self._dice
        with_resources = dice.feature("extended resources from devices", 0.3)
        if with_resources:
            self._add_resources(pod)
        if not with_resources or dice.feature("extended resources beside claims", 0.2):
            names = sorted(self._claims(pod["metadata"]))
            pod["spec"]["resourceClaims"] = [{"name": n, "resourceClaimName": n} for n in names]

    # The cluster.

    def _classes(self):
        for name, driver in {"gpu": GPU, "nic": NIC}.items():
            selectors = as_selectors([f'device.driver == "{driver}"', IS_REAL])
            spec = {"selectors": selectors, "extendedResourceName": _RESOURCES[name]}
            yield manifest(GROUP, "DeviceClass", name, spec=spec)

    def _add_device_plugins(self, nodes):
        dice = self._dice
        if dice.feature("devices: some nodes have device plugins", 0.6):
            amounts = "1240" if dice.feature("devices: an allocatable of 0", 0.2) else "124"
            for node in nodes:
                for resource in _RESOURCES.values():
                    if dice.chance(0.3):
                        node["status"]["allocatable"][resource] = dice.choice(amounts)

    def _local_pools(self, node):
        dice, slices = self._dice, []
        if dice.chance(0.75):
            slices.append({"devices": dice.several(self._device, 3)})
        if "partitions" in self._has and dice.chance(0.6):
            slices.append(self._partitioned())
        self._pool(GPU, node, {"nodeName": node}, slices)
        if dice.chance(0.5):
            self._pool(NIC, node, {"nodeName": node}, [{"devices": dice.several(self._device, 2)}])

    def _remote_pools(self):
        dice = self._dice
        if dice.feature("devices: pool for all nodes", 0.4):
            devices = dice.several(lambda: self._device(remote=True), 2)
            self._pool(NIC, "everywhere", {"allNodes": True}, [{"devices": devices}])
        for zone in NODE_LABELS[ZONE]:
            if dice.feature("devices: pool for a zone", 0.3):
                self._pool(NIC, zone, _in_zones([zone]), [{"devices": [self._device(remote=True)]}])
        if dice.feature("devices: per-device node selection", 0.7):
            spec = {"devices": [self._device(remote=True) for _ in range(5)]}
            if "partitions" in self._has and dice.feature("devices: counters across nodes", 0.6):
                spec = self._partitioned(remote=True)
            for device in spec["devices"]:
                zones = _in_zones(dice.some(NODE_LABELS[ZONE], 2))
                on_node = {"nodeName": dice.choice(self._nodes)}
                device |= dice.choice([on_node, on_node, zones, zones, {"allNodes": True}])
            self._pool(NIC, "fabric", {"perDeviceNodeSelection": True}, [spec])

    def _pool(self, driver, name, reach, slices):
        own_reach = {"allNodes": True} if "perDeviceNodeSelection" in reach else {}
        for number, content in enumerate(slices):
            padding = [
                {"name": f"padding-{number}-{n}", "capacity": _ROOMY, **own_reach}
                for n in range(_PADDING[driver])
            ]
            for each in padding:
                each["attributes"] = {"firmware": {"version": "0.0.0"}}
            pool = {"name": name, "generation": 1, "resourceSliceCount": len(slices)}
            spec = content | {"driver": driver, "pool": pool, **reach}
            spec["devices"] = padding + content["devices"]
            slice_name = f"{name}-{driver}-{number}"
            self.objects.append(manifest(GROUP, "ResourceSlice", slice_name, spec=spec))
            self._spare += [
                (driver, name, each["name"], reach["nodeName"])
                for each in content["devices"]
                if "nodeName" in reach
                and "bindingConditions" in each
                and not each.keys() & {"allowMultipleAllocations", "consumesCounters"}
            ]

    def _partitioned(self, *, remote=False):
        def counters(blocks, engines):
            amounts = {f"block-{each}": "10Gi" for each in blocks} | {"engines": str(engines)}
            return {name: {"value": value} for name, value in amounts.items()}

        dice, devices = self._dice, []
        sharing = 0.4 if dice.chance(0.15) else 0
        for partition in dice.some(_PARTITIONS, 5, least=3):
            consumes = [{"counterSet": "card", "counters": counters(*partition)}]
            devices.append(self._device(sharing, remote=remote) | {"consumesCounters": consumes})
        card = {"name": "card", "counters": counters("0123", dice.choice([5, 7]))}
        return {"sharedCounters": [card], "devices": devices}

    def _device(self, sharing=None, *, remote=False):
        dice, serial = self._dice, next(self._serial)
        attributes = {
            "example.com/serial": {"int": serial},
            "firmware": {"version": dice.choice(["1.2.0", "1.10.0"])},
        }
        if dice.chance(0.75):
            attributes["example.com/numa"] = {"int": dice.randint(0, 2)}
        capacity = {"memory": {"value": dice.choice(["8Gi", "16G", "16Gi"])}}
        if dice.chance(0.4):
            capacity["cores"] = {"value": dice.choice(["1", "2500m"])}
        device = {"name": f"d{serial}", "attributes": attributes, "capacity": capacity}
        if "shares" in self._has and dice.chance(self._sharing if sharing is None else sharing):
            device["allowMultipleAllocations"] = True
            if policy := dice.choice(self._policies):
                capacity["memory"]["requestPolicy"] = policy
            if "cores" in capacity and dice.chance(0.7):
                capacity["cores"]["requestPolicy"] = {"default": dice.choice(["0", "250m"])}
        elif dice.chance(0.1):
            device["allowMultipleAllocations"] = False
        if "taints" in self._has and dice.chance(0.2):
            device["taints"] = dice.several(self._taint, 2)
        if "binding conditions" in self._has:
            device |= _CONDITIONS if dice.chance(0.2) else {}
            device |= {"bindsToNode": True} if remote and dice.chance(0.5) else {}
        return device

    def _taint(self):
        dice = self._dice
        return {
            "key": dice.choice(_TAINT_KEYS),
            "value": dice.choice(["", "a"]),
            "effect": dice.choice(_TAINT_EFFECTS),
        }

    def _taint_rule(self, number):
        dice = self._dice
        spec = dice.choice([o["spec"] for o in self.objects if o["kind"] == "ResourceSlice"])
        whole = {
            "driver": spec["driver"],
            "pool": spec["pool"]["name"],
            "device": spec["devices"][-1]["name"],
        }
        fields = dice.choices(
            ["", "driver", "pool", "device", "driver pool", "driver pool device"],
            [0.3, 0.7, 3, 2, 3, 2],
        )[0]
        selector = {field: whole[field] for field in fields.split()}
        rule = {"deviceSelector": selector, "taint": self._taint()}
        return manifest("resource.k8s.io/v1alpha3", "DeviceTaintRule", f"rule-{number}", spec=rule)

    # The pods.

    def _add_resources(self, pod):
        dice, spec = self._dice, pod["spec"]
        resources = dice.sample(list(_RESOURCES.values()), dice.choice([1, 1, 1, 2]))
        containers = spec["containers"] + spec["initContainers"]
        for container in dice.some(containers, 3):
            limits = {dice.choice(resources): dice.choice("0111122")}
            container["resources"]["limits"] |= limits
        if limits != dict.fromkeys(limits, "0") and dice.feature("claim: left over", 0.05):
            name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
            owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "controller": True}
            metadata = {"annotations": {ANNOTATION: "true"}, "ownerReferences": [owner]}
            request = {"name": "container-0-request-0", "exactly": {"deviceClassName": "gpu"}}
            claim = self._add(f"{name}-extended-resources-old", namespace, {"requests": [request]})
            claim["metadata"] |= metadata
            spec["schedulingGates"] = GATE

    def _claims(self, pod):
        """A claim that is named after its pod is given up when the pod leaves."""
        dice, namespace = self._dice, pod["namespace"]
        if dice.feature("claim: All", 0.06):
            # Alone, since 1.34 would not count what earlier requests have taken of a shared device.
            request = {"name": "a", "exactly": self._request() | {"allocationMode": "All"}}
            del request["exactly"]["count"]
            self._add(name := f"{pod['name']}-all", namespace, {"requests": [request]})
            return {name}
        names = set()
        for number in range(dice.choice([1, 1, 1, 1, 2])):
            name = f"{pod['name']}-c{number}"
            if self._shareable[namespace] and dice.feature("claim: shared", 0.15):
                name = dice.choice(self._shareable[namespace])
            elif "binding conditions" in self._has and dice.chance(0.1):
                self._allocated_claim(name, namespace)
            elif len(self._shareable[namespace]) < 3 and dice.chance(0.2):
                # An allocation that several pods use shows how far a remote device reaches.
                remote = {"requests": [{"name": "a", "exactly": {"deviceClassName": "nic"}}]}
                self._add(name := f"shared-{name}", namespace, dice.choice([remote, self._claim()]))
                self._shareable[namespace].append(name)
            else:
                self._add(name, namespace, self._claim())
            names.add(name)
        return names

    def _add(self, name, namespace, devices):
        claim = manifest(GROUP, "ResourceClaim", name, namespace, spec={"devices": devices})
        self.objects.append(claim)
        return claim

    def _claim(self):
        dice, requests = self._dice, []
        for name in "abc"[: dice.choice([1, 1, 1, 1, 2, 2, 3])]:
            if dice.feature("claim: firstAvailable", 0.15):
                options = [{"name": each, **self._request()} for each in "xy"]
                requests.append({"name": name, "firstAvailable": options})
            else:
                admin = {"adminAccess": True} if dice.feature("claim: adminAccess", 0.05) else {}
                requests.append({"name": name, "exactly": self._request() | admin})
        names, constraints = [each["name"] for each in requests], []
        if dice.feature("claim: distinctAttribute", 0.15 * len(requests)):
            attribute = dice.choice(["example.com/serial", "example.com/numa"])
            constraints.append({"distinctAttribute": attribute, "requests": dice.some(names, 3, 0)})
        if dice.feature("claim: matchAttribute", 0.08):
            constraints.append({"matchAttribute": "example.com/numa"})
        return {"requests": requests, "constraints": constraints}

    def _request(self):
        dice = self._dice
        request = {"deviceClassName": dice.choice(["gpu", "gpu", "nic"])}
        request["count"] = dice.choice([1, 1, 1, 1, 1, 2, 2, 3])
        if dice.feature("claim: selectors", 0.25):
            request["selectors"] = as_selectors([dice.choice(_SHARING + _OTHER)])
        if dice.feature("claim: capacity", 0.6):
            amounts = ["500Mi", "1Gi", "2Gi", "2200M", "4Gi", "5G", "6Gi", "7Gi", "8G", "12Gi"]
            wanted = {"memory": dice.choice(amounts)}
            if dice.chance(0.2):
                wanted["cores"] = dice.choice(["100m", "500m", "1"])
            request["capacity"] = {"requests": wanted}
        if dice.feature("claim: tolerations", 0.5 if "taints" in self._has else 0.05):
            request["tolerations"] = dice.several(self._toleration, 2)
        return request

    def _toleration(self):
        dice, taint = self._dice, self._taint()
        toleration = {"effect": taint["effect"]} if dice.chance(0.3) else {}
        if toleration.get("effect") == "NoExecute" and dice.chance(0.5):
            toleration["tolerationSeconds"] = dice.choice([0, 300])
        if dice.chance(0.3):
            return toleration | {"operator": "Exists"}
        if dice.chance(0.5):
            return toleration | {"operator": "Exists", "key": taint["key"]}
        return toleration | {"key": taint["key"], "value": taint["value"]}

    def _allocated_claim(self, name, namespace):
        """As an earlier attempt left it, with a device whose slice may have gone since."""
        dice = self._dice
        states = ["are met", "are pending", "failed", "timed out"]
        state = dice.variant("claim: binding conditions", states)
        gone = (GPU, "gone", name, dice.choice(self._nodes))
        driver, pool, device, node = self._spare.pop() if self._spare else gone
        result = {"driver": driver, "pool": pool, "device": device}
        on_node = {"key": "metadata.name", "operator": "In", "values": [node]}
        expired = state == "timed out" or (state != "are pending" and dice.chance(0.5))
        allocation = {
            "devices": {"results": [{"request": "a", **result, **_CONDITIONS}]},
            "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [on_node]}]},
            "allocationTimestamp": LONG_AGO if expired else _FAR_AHEAD,
        }
        exactly = {"deviceClassName": "gpu" if driver == GPU else "nic"}
        claim = self._add(name, namespace, {"requests": [{"name": "a", "exactly": exactly}]})
        claim["metadata"]["finalizers"] = [FINALIZER]
        claim["status"] = {"allocation": allocation}
        if state in ("are met", "failed") or dice.chance(0.5):
            condition = {
                "type": FAILURE if state == "failed" else READY,
                "status": str(state in ("are met", "failed")),
                "reason": "Reported",
                "lastTransitionTime": LONG_AGO,
            }
            claim["status"]["devices"] = [result | {"conditions": [condition]}]


def _in_zones(zones):
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": zones}]}
    return {"nodeSelector": {"nodeSelectorTerms": [term]}}
