import pytest

from e2e.tools import DEPLOY, kustomize
from pyscheduler.testing import wait_for
from tests.support.rules import namespace

NO_FLUSH = ("--pod-max-in-unschedulable-pods-duration", "1000h")
RIGHTS = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
PROMPTLY = 30
"""Seconds: the longest backoff, and slack for a busy machine."""


class Pods:
    """What a user sees of pods."""

    def __init__(self, client):
        self._client = client

    def node_of(self, name):
        return self._client.get("Pod", name)["spec"].get("nodeName")

    def condition(self, name):
        conditions = self._client.get("Pod", name)["status"].get("conditions", ())
        return next((each for each in conditions if each["type"] == "PodScheduled"), {})

    def wait_until_bound(self, name):
        return wait_for(lambda: self.node_of(name), PROMPTLY, f"{name} to be bound")

    def wait_until_pending(self, name, why):
        def explained():
            assert not self.node_of(name)
            return why in self.condition(name).get("message", "")

        wait_for(explained, PROMPTLY, f"{name} to be pending with {why!r}")


@pytest.fixture
def client(cluster):
    return cluster.client


@pytest.fixture
def pods(client):
    return Pods(client)


@pytest.fixture
def batch_rights(cluster):
    """A kubeconfig with the rights that deploy/batch gives the scheduler."""
    shipped = [each for (kind, _), each in kustomize(DEPLOY / "batch").items() if kind in RIGHTS]
    cluster.client.create(namespace("pyscheduler"))
    cluster.client.create_all(shipped)
    token = cluster.service_account_token("pyscheduler", "pyscheduler")
    return cluster.write_kubeconfig(token=token)


@pytest.fixture
def start(run_scheduler):
    """Starts a scheduler that never flushes parked pods, which would hide a lost wake-up."""
    return lambda config=None, **options: run_scheduler(config, args=NO_FLUSH, **options)


@pytest.fixture
def start_replica(start):
    """Starts a scheduler with a Lease, and returns once it leads or stands by."""

    def start_replica(lease="15s", renew="10s", **options):
        election = {"leaseDuration": lease, "renewDeadline": renew, "retryPeriod": "200ms"}
        replica = start({"leaderElection": election}, leader_elect=True, **options)
        wait_for(lambda: replica.log_entries("Attempting to acquire the leader Lease"))
        return replica

    return start_replica
