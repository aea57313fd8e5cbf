"""Device classes, slices, claims and the pods that use them."""

from pyscheduler.testing import make_pod

DRIVER = "gpu.example.com"
FINALIZER = "resource.kubernetes.io/delete-protection"
_TYPES = {bool: "bool", int: "int", str: "string"}


def _object(kind, name, spec, **metadata):
    metadata = {"name": name, **metadata}
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def attribute(name):
    return f'device.attributes["{DRIVER}"].{name}'


def device_class(name="gpu", where=f'device.driver == "{DRIVER}"', **spec):
    return _object("DeviceClass", name, {"selectors": selectors(where), **spec})


def devices(name, *specs, pool=None, generation=1, slices=1, **reach):
    """A slice with a device for each dict of attributes. By default it is the node `name`'s."""
    spec = {
        "driver": DRIVER,
        "pool": {"name": pool or name, "generation": generation, "resourceSliceCount": slices},
        "devices": [
            {
                "name": f"{name}-{number}",
                "attributes": {key: {_TYPES[type(value)]: value} for key, value in each.items()},
            }
            for number, each in enumerate(specs)
        ],
    }
    return _object("ResourceSlice", name, spec | (reach or {"nodeName": name}))


def gpus(node, count=1, **options):
    return devices(node, *[{}] * count, **options)


def ask(count=1, *expressions, of="gpu", **fields):
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"deviceClassName": of, "selectors": selectors(*expressions), **amount, **fields}


def claim(name, *asks, **fields):
    """The requests are named r0, r1 and so on. A list is `firstAvailable`, of s0, s1 and so on."""

    def request(each):
        if isinstance(each, dict):
            return {"exactly": each}
        return {"firstAvailable": [{"name": f"s{n}", **one} for n, one in enumerate(each)]}

    requests = [{"name": f"r{n}", **request(each)} for n, each in enumerate(asks or [ask()])]
    spec = {"devices": {"requests": requests, **fields}}
    return _object("ResourceClaim", name, spec, namespace="default")


def template(name, *asks):
    spec = {"spec": claim(name, *asks)["spec"]}
    return _object("ResourceClaimTemplate", name, spec, namespace="default")


def user(name, *claims, **fields):
    entries = [{"name": each, "resourceClaimName": each} for each in claims]
    return make_pod(name, resourceClaims=entries, **fields)


def template_user(name, template_name, **fields):
    entries = [{"name": "gpu", "resourceClaimTemplateName": template_name}]
    return make_pod(name, resourceClaims=entries, **fields)


def claimant(name, *asks, **fields):
    """A claim, and a pod of the same name that uses it."""
    return [claim(name, *asks, **fields), user(name, name)]


def results(claim):
    return claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])


def given(claim):
    return [result["device"] for result in results(claim)]
