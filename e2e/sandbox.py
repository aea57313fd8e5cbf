"""One test's namespace, the nodes that it may use, and its workloads."""

import contextlib
import json
import secrets
import time

from e2e.cluster import HOSTNAME, condition
from e2e.scheduler import TEST_PREFIX
from pyscheduler.testing import wait_for

PAUSE = "registry.k8s.io/pause:3.10"
_POOL_SIZE = 3
_PATIENCE = 90  # well short of the five minutes after which every parked pod is retried


class Sandbox:
    """`free` has the free millicores of the roomiest few nodes. Pods are kept to those."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.name = TEST_PREFIX + secrets.token_hex(3)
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

    def create(self, kind, name, metadata=None, **fields):
        usual = {"name": name, "namespace": self.name, "labels": {"app": name}}
        return self.cluster.create(kind, usual | (metadata or {}), **fields)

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

    def advertise(self, node, resource, amount):
        """Give it an extended resource. A kubelet needs no device plugin for one."""

        def set_to(value):
            status = {"capacity": {resource: value}, "allocatable": {resource: value}}
            patch = ["--subresource=status", "--type=merge", "-p", json.dumps({"status": status})]
            self.cluster.kubectl("patch", "node", node, *patch)

        self._cleanup.callback(set_to, None)
        set_to(str(amount))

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

    def apart(self, app):
        """A constraint that spreads the app's pods evenly over their nodes."""
        return {
            "topologyKey": HOSTNAME,
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": app}},
        }

    def pod(self, name, millicores=1, annotations=None, **fields):
        spec = self.pod_spec(millicores, **fields)
        return self.create("Pod", name, {"annotations": annotations}, spec=spec)

    def gang(self, name, members, pod_spec):
        self.create("PodGroup", name, spec={"minMember": members})
        labels = {"app": name, "scheduling.x-k8s.io/pod-group": name}
        for number in range(members):
            self.create("Pod", f"{name}-{number}", {"labels": labels}, spec=pod_spec)

    def workload(self, kind, name, replicas, pod_spec, annotations=None, **fields):
        labels = {"app": name}
        template = {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod_spec}
        spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
        self.create(kind, name, spec=spec | fields)

    def pods(self, app):
        return self.cluster.list("Pod", self.name, label_selector=f"app={app}")

    def wait(self, check, what):
        def check_and_rest():
            # A check may run kubectl, so in a long wait the checks come further apart.
            if not (result := check()):
                time.sleep(min((time.monotonic() - began) / 10, 1))
            return result

        began = time.monotonic()
        return wait_for(check_and_rest, _PATIENCE, what)

    def status(self, kind, name, **fields):
        """Waits for the object's status to have these."""

        def reached():
            return fields.items() <= self.get(kind, name).get("status", {}).items()

        self.wait(reached, f"{name} to have {fields}")

    def running(self, app, count=1, patience=_PATIENCE):
        """Waits for that many pods to run, and gives each one's node by the pod's name."""

        def placed():
            pods = [pod for pod in self.pods(app) if pod["status"]["phase"] == "Running"]
            return len(pods) == count and {
                pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods
            }

        return wait_for(placed, patience, f"{count} running pod(s) of {app}")

    def refused(self, name, why="", reasons=("Unschedulable",)):
        """Waits for the pod to be told that it cannot be placed, and gives the message."""

        def told():
            pod = self.get("Pod", name)
            assert "nodeName" not in pod["spec"], f"{name} was placed"
            scheduled = condition(pod, "PodScheduled")
            message = scheduled.get("message", "")
            return scheduled.get("reason") in reasons and why in message and message

        return self.wait(told, f"{name} to be unschedulable with {why!r}")

    def reporters(self, pod, reason):
        """Waits for an event about the pod, and gives the schedulers that sent one."""

        def found():
            events = self.cluster.list("Event", self.name, field_selector=f"regarding.name={pod}")
            return {each["reportingController"] for each in events if each["reason"] == reason}

        return self.wait(found, f"a {reason} event about {pod}")
