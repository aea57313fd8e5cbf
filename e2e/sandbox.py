"""One test's namespace, the nodes that it may use, and its workloads."""

import contextlib
import secrets

from e2e.cluster import condition
from pyscheduler.testing import wait_for

PAUSE = "registry.k8s.io/pause:3.10"
_POOL_SIZE = 3
_PATIENCE = 90  # well short of the five minutes after which every parked pod is retried


class Sandbox:
    """`free` has the free millicores of the roomiest few nodes. Pods are kept to those."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.name = f"pyscheduler-e2e-{secrets.token_hex(3)}"
        roomiest = sorted(cluster.free_millicores().items(), key=lambda item: -item[1])
        self.free = dict(roomiest[:_POOL_SIZE])
        self.nodes = list(self.free)
        assert len(self.nodes) > 1, "the suite needs two Linux nodes without taints"
        self._cleanup = contextlib.ExitStack()
        self.create_global("Namespace", self.name)
        self.wait(lambda: cluster.list("ServiceAccount", self.name), "the default ServiceAccount")

    def close(self):
        # Pods go first: the API server forbids a Binding in a namespace that is terminating.
        def emptied():
            found = False
            for kind in ("Deployment", "ReplicaSet", "StatefulSet", "Job", "Pod"):
                for each in self.cluster.list(kind, self.name):
                    self.delete(kind, each["metadata"]["name"])
                    found = True
            return not found

        with self._cleanup:
            wait_for(emptied, _PATIENCE, "the test's pods to go")

    def create(self, kind, name, **fields):
        metadata = {"name": name, "namespace": self.name, "labels": {"app": name}}
        return self.cluster.create(kind, metadata, **fields)

    def create_global(self, kind, name, **fields):
        self.cluster.create(kind, {"name": name}, **fields)
        self._cleanup.callback(self.cluster.delete, kind, name)
        return name

    def get(self, kind, name):
        return self.cluster.get(kind, name, self.name)

    def delete(self, kind, name):
        self.cluster.delete(kind, name, self.name)

    def label_node(self, node):
        """Give it a label whose key is the sandbox's name."""

        def set_to(value):
            self.cluster.patch("Node", node, {"metadata": {"labels": {self.name: value}}})

        self._cleanup.callback(set_to, None)
        set_to("chosen")

    def share(self, pods):
        """Millicores such that this many pods fit on any one of the nodes, with room to spare."""
        return min(self.free.values()) // (2 * pods)

    def pod_spec(self, millicores=1, *, nodes=None, container=None, **fields):
        terms = [
            {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
            for node in nodes or self.nodes
        ]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        resources = {"requests": {"cpu": f"{millicores}m", "memory": "8Mi"}}
        return {
            "schedulerName": "pyscheduler",
            "terminationGracePeriodSeconds": 1,
            "affinity": {"nodeAffinity": required},
            "containers": [
                {"name": "main", "image": PAUSE, "resources": resources, **(container or {})}
            ],
            **fields,
        }

    def pod(self, name, millicores=1, **fields):
        return self.create("Pod", name, spec=self.pod_spec(millicores, **fields))

    def workload(self, kind, name, replicas, pod_spec, **fields):
        labels = {"app": name}
        template = {"metadata": {"labels": labels}, "spec": pod_spec}
        spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
        self.create(kind, name, spec=spec | fields)

    def pods(self, app):
        return self.cluster.list("Pod", self.name, label_selector=f"app={app}")

    def wait(self, check, what):
        return wait_for(check, _PATIENCE, what)

    def running(self, app, count=1):
        """Waits for that many pods to run, and gives each one's node by the pod's name."""

        def placed():
            pods = [pod for pod in self.pods(app) if pod["status"]["phase"] == "Running"]
            return len(pods) == count and {
                pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods
            }

        return self.wait(placed, f"{count} running pod(s) of {app}")

    def refused(self, name):
        """Waits for the pod to be found unschedulable, and gives the message."""

        def message():
            scheduled = condition(self.get("Pod", name), "PodScheduled")
            return scheduled.get("reason") == "Unschedulable" and scheduled["message"]

        return self.wait(message, f"{name} to be unschedulable")

    def reporters(self, pod, reason):
        """Waits for an event about the pod, and gives the schedulers that sent one."""

        def found():
            events = self.cluster.list("Event", self.name, field_selector=f"regarding.name={pod}")
            return {each["reportingController"] for each in events if each["reason"] == reason}

        return self.wait(found, f"a {reason} event about {pod}")
