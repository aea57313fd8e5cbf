"""Replicas share what is equal, and nothing else."""

from pyscheduler.model import Pod
from pyscheduler.testing import make_pod

RESIZED = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "3"}}}]}


def replica(number, status=None, **fields):
    fields = {"cpu": 1, "labels": {"app": "web"}, "node": f"n{number}"} | fields
    return Pod.from_dict(make_pod(f"web-{number}", **fields) | {"status": status or {}})


def test_equal_fields_are_one_object():
    first, second = replica(0), replica(1)
    assert second.spec.containers is first.spec.containers
    assert second.labels is first.labels
    assert second.requests is first.requests
    assert (second.name, second.spec.node_name) == ("web-1", "n1")


def test_replicas_with_claims_of_their_own_share_the_rest():
    first, second = (
        replica(n, resourceClaims=[{"name": "gpu", "resourceClaimName": f"gpu-{n}"}])
        for n in (0, 1)
    )
    assert second.requests is first.requests
    assert second.spec.resource_claims[0].resource_claim_name == "gpu-1"


def test_each_keeps_what_differs():
    replica(0)
    assert replica(1, labels={"app": "db"}).labels == {"app": "db"}
    assert replica(2, RESIZED).requests == {"cpu": 3000}
    assert replica(3).requests == {"cpu": 1000}
    assert replica(4, cpu=2).requests == {"cpu": 2000}
