"""The deployed scheduler, seen from outside."""

import contextlib

from prometheus_client.parser import text_string_to_metric_families
from urllib3.connection import HTTPSConnection

from e2e.cluster import condition
from pyscheduler.testing import wait_for

NAMESPACE = "pyscheduler"
SELECTOR = "app.kubernetes.io/instance=pyscheduler,app.kubernetes.io/component=scheduler"


def scheduler_pods(cluster):
    """By name, those that are ready and not terminating."""
    return {
        pod["metadata"]["name"]: pod
        for pod in cluster.list("Pod", NAMESPACE, label_selector=SELECTOR)
        if condition(pod, "Ready").get("status") == "True"
        and "deletionTimestamp" not in pod["metadata"]
    }


class Scheduler:
    """A replica is known by its pod's name. `token` may read /metrics."""

    def __init__(self, target, token):
        self._target = target
        self.token = token

    def replicas(self):
        """Waits until there are two, and both are ready."""

        def both():
            names = sorted(scheduler_pods(self._target.cluster))
            return len(names) == 2 and all(map(self._is_ready, names)) and names

        return wait_for(both, 120, "two ready replicas")

    def leader(self):
        def leading():
            return [name for name in replicas if self.metric(name, "leader_election_master_status")]

        replicas = self.replicas()
        (leader,) = wait_for(leading, what="a leader")
        return leader

    def get(self, replica, path, token=None):
        # It signs its own certificate, so there is nothing to verify it by.
        port = self._target.port(replica)
        connection = HTTPSConnection("127.0.0.1", port, cert_reqs="CERT_NONE", timeout=10)
        with contextlib.closing(connection):
            connection.request("GET", path, headers=token and {"Authorization": f"Bearer {token}"})
            return connection.getresponse()

    def metric(self, replica, name):
        response = self.get(replica, "/metrics", self.token)
        assert response.status == 200, response.data
        families = text_string_to_metric_families(response.data.decode())
        return sum(each.value for f in families for each in f.samples if each.name == name)

    def _is_ready(self, replica):
        return self.get(replica, "/readyz").status == 200
