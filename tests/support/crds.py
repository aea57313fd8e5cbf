"""Definitions of the custom kinds that tests make up, or stand in for, and the shipped Queue."""

from pathlib import Path

import yaml

from pyscheduler.testing import wait_for
from pyscheduler.testing.client import ApiError

_SHIPPED = Path(__file__).parents[2] / "deploy" / "batch" / "crds"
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


def _queues_of_a_peer(api_version):
    return crd(api_version, "Queue", "queues", "Cluster", subresources={"status": {}})


QUEUE_CRD = yaml.safe_load((_SHIPPED / "queues.yaml").read_text())
# These two keep any spec, and default nothing.
VOLCANO_QUEUE_CRD = _queues_of_a_peer("scheduling.volcano.sh/v1beta1")
KAI_QUEUE_CRD = _queues_of_a_peer("scheduling.run.ai/v2")


def install(client, *definitions):
    """Creates them, and returns once their objects can be listed."""

    def served():
        try:
            return [client.list(kind) for kind in kinds]
        except (ApiError, LookupError):
            return None

    specs = [each["spec"] for each in client.create_all(definitions)]
    kinds = [f"{s['group']}/{s['versions'][0]['name']}/{s['names']['kind']}" for s in specs]
    wait_for(served, 60, f"{', '.join(kinds)} to be served")
