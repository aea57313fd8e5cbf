"""Definitions of the custom kinds that tests make up, or stand in for."""

ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def crd(api_version, kind, plural, scope="Namespaced", schema=ANYTHING, **of_version):
    group, name = api_version.split("/")
    version = {"name": name, "served": True, "storage": True, **of_version}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }
