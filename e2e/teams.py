"""A team: a namespace with a Queue, and a user who has only `edit` there."""

from kubernetes.dynamic.exceptions import ForbiddenError

from e2e.cluster import condition
from pyscheduler.testing.kubelet import RUN_SECONDS

PROFILE = "pyscheduler-gpu"
GPU = "example.com/e2e-gpu"
"""No real device has this name, so the cluster's own stay out of the shares."""
QUEUE_LABEL = "pyscheduler.io/queue"
CHARGED_TO = "pyscheduler.io/charged-to"
JOB_SIZE = 2
TRAINER = ["python", "-c", "import signal; signal.pause()"]
"""Fails when it is evicted. The pause image would exit with 0, and so might complete its Job."""


class Team:
    """The administrator makes it. All its methods then act as the user."""

    def __init__(self, sandbox, name, department, guaranteed, nodes, image):
        self.namespace = sandbox.name
        self.queue = f"{sandbox.name}-{name}"
        self._sandbox, self._nodes, self._image = sandbox, nodes, image
        spec = {"parent": department, "namespaces": [sandbox.name], "guaranteed": {GPU: guaranteed}}
        sandbox.create_global("Queue", self.queue, spec=spec)
        labels = {"metadata": {"labels": {QUEUE_LABEL: self.queue}}}
        sandbox.cluster.patch("Namespace", sandbox.name, labels)
        sandbox.create(
            "RoleBinding",
            "editor",
            roleRef={"kind": "ClusterRole", "name": "edit"},
            subjects=[{"kind": "User", "name": self.queue}],
        )
        self.user = sandbox.cluster.seen_by(self.queue)

    def wait_until_ready(self):
        self._sandbox.wait(self._may_list_pod_groups, "the user's rights")
        self._sandbox.wait(lambda: self.row()["READY"] == "True", f"{self.queue} to be ready")

    def pod_spec(self, **fields):
        resources = {"requests": {"cpu": "1m", "memory": "8Mi"}, "limits": {GPU: 1}}
        container = {"image": self._image, "command": TRAINER, "resources": resources}
        usual = {"schedulerName": PROFILE, "restartPolicy": "Never"}
        return self._sandbox.pod_spec(nodes=self._nodes, container=container, **usual | fields)

    def submit(self, *jobs, labels=None):
        """Each has JOB_SIZE pods of one GPU, which run until they are stopped."""
        template = {
            "metadata": {"labels": labels, "annotations": {RUN_SECONDS: "3600"}},
            "spec": self.pod_spec(),
        }
        spec = {"parallelism": JOB_SIZE, "completions": JOB_SIZE, "backoffLimit": 100}
        for name in jobs:
            metadata = {"name": name, "namespace": self.namespace}
            self.user.create("Job", metadata, spec=spec | {"template": template})

    def suspend(self, *jobs):
        for name in jobs:
            self.user.patch("Job", name, {"spec": {"suspend": True}}, self.namespace)

    def stop(self):
        """Deletes the jobs and pods, and waits until they are gone."""
        for kind in "Job", "Pod":
            for each in self.user.list(kind, self.namespace):
                self.user.delete(kind, each["metadata"]["name"], self.namespace)
        self._sandbox.wait(lambda: not self.user.list("Pod", self.namespace), "the pods to go")

    def pods(self, phase):
        found = self.user.list("Pod", self.namespace, field_selector=f"status.phase={phase}")
        return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]

    def running(self):
        """The names of the pods."""
        return {pod["metadata"]["name"] for pod in self.pods("Running")}

    def wait_until_it_runs(self, count):
        self._sandbox.wait(lambda: len(self.running()) == count, f"{count} pods of {self.queue}")

    def wait_until_told(self, count, *texts):
        """For each text, waits for that many pending pods to have it in their message."""

        def told():
            pods = self.pods("Pending")
            messages = [condition(pod, "PodScheduled").get("message", "") for pod in pods]
            return all(sum(text in message for message in messages) == count for text in texts)

        self._sandbox.wait(told, f"{count} pods to be told each of {texts}")

    def evictions(self):
        """By victim, what its event says."""
        # `edit` may read events only in the core group, as kubectl does.
        found = self.user.core.list_namespaced_event(
            self.namespace, field_selector="reason=Preempted"
        )
        return {each.involved_object.name: each.message for each in found.items}

    def row(self, queue=None):
        """The Queue's line of `kubectl get`, by heading."""
        heading, line = self.user.kubectl("get", "pyq", queue or self.queue).splitlines()
        names = heading.split()
        starts = [heading.index(name) for name in names]
        cells = (line[a:b].strip() for a, b in zip(starts, [*starts[1:], None], strict=True))
        return dict(zip(names, cells, strict=True))

    def wait_until_shown(self, queue=None, **figures):
        wanted = {"RESOURCE": GPU} | {name.upper(): str(value) for name, value in figures.items()}
        self._sandbox.wait(
            lambda: wanted.items() <= self.row(queue).items(), f"{queue or self.queue}: {wanted}"
        )

    def _may_list_pod_groups(self):
        try:
            return self.user.list("PodGroup", self.namespace) == []
        except ForbiddenError:
            return False
