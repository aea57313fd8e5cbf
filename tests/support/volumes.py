"""Manifests of storage objects, which a real API server accepts too."""

from pyscheduler.testing import make_pod

DRIVER = "csi.example.com"
HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = {"pv.kubernetes.io/bind-completed": "yes"}


def storage_object(kind, name, metadata=None, **fields):
    core = kind.startswith("Persistent")
    return {
        "apiVersion": "v1" if core else "storage.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": name, **(metadata or {})},
        **fields,
    }


TRACKING = storage_object("CSIDriver", DRIVER, spec={"storageCapacity": True})


def capacity(name, labels, of="dynamic", **sizes):
    fields = {"storageClassName": of, "nodeTopology": labels and {"matchLabels": labels}, **sizes}
    return storage_object("CSIStorageCapacity", name, {"namespace": "default"}, **fields)


def storage_class(name="local", provisioner="kubernetes.io/no-provisioner", zones=(), **fields):
    if zones:
        fields["allowedTopologies"] = [{"matchLabelExpressions": [{"key": ZONE, "values": zones}]}]
    fields.setdefault("volumeBindingMode", "WaitForFirstConsumer")
    return storage_object("StorageClass", name, provisioner=provisioner, **fields)


def claim(name="data", size=1, of="local", *, bound_to=None, meta=None, phase="Pending", **spec):
    metadata = {"namespace": "default", **(meta or {})}
    if bound_to:
        metadata["annotations"], spec["volumeName"] = BIND_COMPLETED, bound_to
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": f"{size}Gi"}},
        "storageClassName": of,
        **spec,
    }
    status = {"phase": phase}
    return storage_object("PersistentVolumeClaim", name, metadata, spec=spec, status=status)


def where(key, *values, operator="In"):
    return {"key": key, "operator": operator, "values": list(values)}


def volume(name, size=1, of="local", *, on=None, terms=(), meta=None, phase="Available", **spec):
    """`on` is a node's name, and each of `terms` a list of `where`s."""
    if terms := [[where(HOST, on)]] if on else terms:
        selector = {"nodeSelectorTerms": [{"matchExpressions": term} for term in terms]}
        spec["nodeAffinity"] = {"required": selector}
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": f"{size}Gi"},
        "storageClassName": of,
        "csi": {"driver": DRIVER, "volumeHandle": name},
        **spec,
    }
    return storage_object("PersistentVolume", name, meta, spec=spec, status={"phase": phase})


def meant_for(claim_name, **more):
    return {"namespace": "default", "name": claim_name, **more}


def bound(name, **fields):
    """A volume, and a claim of the same name that is bound to it."""
    return volume(name, claimRef=meant_for(name), **fields), claim(name, bound_to=name)


def user(name, *claims, **fields):
    """A pod that mounts these claims."""
    volumes = [
        {"name": f"v{index}", "persistentVolumeClaim": {"claimName": each}}
        for index, each in enumerate(claims)
    ]
    return make_pod(name, volumes=volumes, **fields)


def inline_user(name, source, **fields):
    return make_pod(name, volumes=[{"name": "v", **source}], **fields)
