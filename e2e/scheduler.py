"""The deployed scheduler and controller, seen from outside."""

from e2e import probes
from e2e.cluster import condition
from pyscheduler.testing import wait_for

NAMESPACE = "pyscheduler"
TEST_PREFIX = "pyscheduler-e2e-"
"""Of the namespaces that the tests make."""
OURS = "app.kubernetes.io/name=pyscheduler"


def pods_under_test(cluster):
    """Those of deploy and of the tests' releases that have not ended; not a user's releases."""
    unfinished = "status.phase!=Succeeded,status.phase!=Failed"
    return [
        pod
        for pod in cluster.list("Pod", label_selector=OURS, field_selector=unfinished)
        if (home := pod["metadata"]["namespace"]) == NAMESPACE or home.startswith(TEST_PREFIX)
    ]


def is_serving(pod):
    is_ready = condition(pod, "Ready").get("status") == "True"
    return is_ready and "deletionTimestamp" not in pod["metadata"]


class Deployed:
    """One Deployment of a release, whose namespace has its name. A replica is a pod's name."""

    def __init__(self, target, component, count, release=NAMESPACE):
        self._target = target
        self._count = count
        self._namespace = release
        self._selector = (
            f"app.kubernetes.io/instance={release},app.kubernetes.io/component={component}"
        )
        self._seen = {}

    def pods(self):
        """By name. Waits until they are all there, and each says itself that it is ready."""

        def ready():
            found = self._target.cluster.list("Pod", self._namespace, label_selector=self._selector)
            pods = {pod["metadata"]["name"]: pod for pod in found if is_serving(pod)}
            self._seen |= pods
            all_there = len(pods) == self._count
            return all_there and all(self.get(r, "/readyz").status == 200 for r in pods) and pods

        return wait_for(ready, 120, f"{self._count} ready pod(s) of {self._selector}")

    def replicas(self):
        return sorted(self.pods())

    def port(self, replica):
        return self._target.port(self._seen[replica])

    def get(self, replica, path, token=None):
        headers = token and {"Authorization": f"Bearer {token}"}
        return probes.get(self.port(replica), path, headers, timeout=60)


class Scheduler(Deployed):
    """That of deploy/. `token` may read /metrics."""

    def __init__(self, target, token):
        super().__init__(target, "scheduler", 2)
        self.token = token

    def leader(self):
        def leading():
            return [name for name in replicas if self.metric(name, "leader_election_master_status")]

        replicas = self.replicas()
        (leader,) = wait_for(leading, 120, "a leader")
        return leader

    def metric(self, replica, name):
        found = probes.samples(self.get(replica, "/metrics", self.token), name)
        return sum(each.value for each in found if each.name == name)
