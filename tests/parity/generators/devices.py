"""Device classes, slices and claims, and the pod entries that use them."""

from collections import defaultdict

from tests.parity.generators.vocabulary import NODE_LABELS, ZONE, manifest

GPU, NIC = "gpu.example.com", "nic.example.com"
GROUP = "resource.k8s.io/v1"


def _value(device, name):
    return next(iter(device["attributes"].get(name, {"": None}).values()))


_SHARED = "allowMultipleAllocations"
_OF_GPU = f'device.attributes["{GPU}"]'
# Each expression with its meaning, by which allocations are judged without the code under test.
MEANINGS = {
    f'device.driver == "{GPU}"': lambda driver, device: driver == GPU,
    f'device.driver == "{NIC}"': lambda driver, device: driver == NIC,
    f'has({_OF_GPU}.model) && {_OF_GPU}.model == "large"': (
        lambda driver, device: driver == GPU and _value(device, "model") == "large"
    ),
    f'cel.bind(gpu, {_OF_GPU}, !("model" in gpu) || gpu.model.startsWith("sm"))': (
        lambda driver, device: driver != GPU or _value(device, "model") != "large"
    ),
    'device.capacity[device.driver].memory.compareTo(quantity("16Gi")) >= 0': (
        lambda driver, device: device["capacity"]["memory"]["value"] in ("16Gi", "80G")
    ),
    'device.attributes[device.driver].firmware.isGreaterThan(semver("1.9.0"))': (
        lambda driver, device: _value(device, "firmware") in ("1.10.0", "2.0.0-rc.1")
    ),
    'device.attributes["example.com"].?numa.orValue(-1) == 0': (
        lambda driver, device: _value(device, "example.com/numa") == 0
    ),
    "device.capacity[device.driver].memory.asApproximateFloat() > 16000000000": (
        lambda driver, device: device["capacity"]["memory"]["value"] in ("16Gi", "80G")
    ),
    'device.attributes[?"example.com"].hasValue() && "example.com" in device.attributes': (
        lambda driver, device: _value(device, "example.com/numa") is not None
    ),
    f'optional.unwrap([{_OF_GPU}.?model]) == ["small"]': (
        lambda driver, device: driver == GPU and _value(device, "model") == "small"
    ),
}
_IS_GPU, _IS_NIC, *_CONDITIONS = MEANINGS
# Only for the run with the alpha gates.
IS_REAL = '"serial" in device.attributes["example.com"]'
MEANINGS |= {
    IS_REAL: lambda driver, device: _value(device, "example.com/serial") is not None,
    "device.allowMultipleAllocations": lambda driver, device: device.get(_SHARED, False),
    "!device.allowMultipleAllocations": lambda driver, device: not device.get(_SHARED),
}
_CLASSES = {"gpu": [_IS_GPU], "nic": [_IS_NIC], "large": [_IS_GPU, _CONDITIONS[0]], "any": []}


def as_selectors(expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def _opaque(name):
    # With no JSON to respell, a patch can remove the claim's finalizer afterwards.
    return {"opaque": {"driver": f"{name}.example.com", "parameters": {}}}


class Devices:
    """`objects` grows as pods are given claims."""

    def __init__(self, dice, node_names):
        self._dice = dice
        self._shareable = defaultdict(list)
        self._has_incomplete_pool = False
        self.objects = []
        for name, expressions in _CLASSES.items():
            spec = {"selectors": as_selectors(expressions), "config": [_opaque(name)]}
            self.objects.append(manifest(GROUP, "DeviceClass", name, spec=spec))
        for node in node_names:
            for driver in (GPU, NIC):
                if dice.chance(0.75):
                    self._pool(driver, node, {"nodeName": node})
        if dice.feature("devices: pool for all nodes", 0.5):
            self._pool(NIC, "everywhere", {"allNodes": True})
        for zone in NODE_LABELS[ZONE]:
            if dice.feature("devices: pool for a zone", 0.4):
                term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
                self._pool(GPU, zone, {"nodeSelector": {"nodeSelectorTerms": [term]}})

    def suit(self, _pod):
        return self._dice.chance(0.3)

    def equip(self, pod):
        dice, names = self._dice, set()
        pod_name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        for number in range(dice.choice([1, 1, 1, 2])):
            if self._shareable[namespace] and dice.feature("claim: shared", 0.3):
                names.add(dice.choice(self._shareable[namespace]))
            else:
                names.add(name := f"{pod_name}-c{number}")
                spec = {"devices": self._claim()}
                self.objects.append(manifest(GROUP, "ResourceClaim", name, namespace, spec=spec))
                self._shareable[namespace].append(name)
        pod["spec"]["resourceClaims"] = [{"name": n, "resourceClaimName": n} for n in sorted(names)]

    def _pool(self, driver, name, reach):
        dice = self._dice
        count = dice.choice([1, 1, 2])
        generations = [2] * count + [1] * dice.feature("devices: outdated slice", 0.15)
        if dice.feature("devices: incomplete pool", 0.015):
            self._has_incomplete_pool = True
            count += 1
        for number, generation in enumerate(generations):
            spec = {
                "driver": driver,
                "pool": {"name": name, "generation": generation, "resourceSliceCount": count},
                "devices": [self._device(f"d{number}-{n}") for n in range(dice.randint(1, 5))],
                **reach,
            }
            slice_name = f"{name}-{driver}-{number}"
            self.objects.append(manifest(GROUP, "ResourceSlice", slice_name, spec=spec))

    def _device(self, name):
        dice = self._dice
        firmware = dice.choice(["1.2.0", "1.9.0", "1.10.0", "2.0.0-rc.1"])
        attributes = {"firmware": {"version": firmware}}
        if dice.chance(0.8):
            attributes["model"] = {"string": dice.choice(["small", "large"])}
        if dice.chance(0.8):
            attributes["example.com/numa"] = {"int": dice.randint(0, 1)}
        capacity = {"memory": {"value": dice.choice(["8Gi", "16G", "16Gi", "80G"])}}
        return {"name": name, "attributes": attributes, "capacity": capacity}

    def _claim(self):
        dice = self._dice
        # All is an error under a constraint that fails, or beside an incomplete pool. Which of
        # several errors kube-scheduler reports is left to chance.
        constrained = dice.feature("claim: matchAttribute", 0.3)
        allow_all = not (constrained or self._has_incomplete_pool)
        requests, names = [], []
        for name in ("a", "b", "c")[: dice.choice([1, 1, 1, 2, 2, 3])]:
            names.append(name)
            if dice.feature("claim: firstAvailable", 0.25):
                # kube-scheduler mixes up a later subrequest for All with the first one.
                first, second = self._request(allow_all), self._request(allow_all=False)
                options = [{"name": "x", **first}, {"name": "y", **second}]
                requests.append({"name": name, "firstAvailable": options})
                names.append(f"{name}/y")
            else:
                exactly = self._request(allow_all)
                if dice.feature("claim: adminAccess", 0.15):
                    exactly["adminAccess"] = True
                requests.append({"name": name, "exactly": exactly})
        claim = {"requests": requests}
        if constrained:
            attribute = dice.choice(["example.com/numa", f"{GPU}/model", f"{GPU}/firmware"])
            claim["constraints"] = [
                {"matchAttribute": attribute, "requests": dice.some(names, 2, 0)}
            ]
        if dice.feature("claim: config", 0.3):
            claim["config"] = [_opaque("own") | {"requests": dice.some(names, 1, 0)}]
        return claim

    def _request(self, allow_all):
        dice = self._dice
        missing = dice.feature("claim: missing class", 0.02)
        request = {"deviceClassName": "absent" if missing else dice.choice(list(_CLASSES))}
        if dice.feature("claim: selectors", 0.4):
            request["selectors"] = as_selectors(dice.some(_CONDITIONS, 2))
        if allow_all and dice.feature("claim: All", 0.15):
            return request | {"allocationMode": "All"}
        return request | {"count": dice.choice([1, 1, 1, 2, 3])}
