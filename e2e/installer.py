"""Installs what deploy/ ships, with the commands that the manual gives."""

import contextlib
import functools
import json
import os

from e2e.cluster import condition
from e2e.scheduler import NAMESPACE, OURS, is_serving, pods_under_test
from e2e.tools import DEPLOY, kustomize, run
from pyscheduler.testing import wait_for

_CRD = "CustomResourceDefinition"


class Installer:
    """Each change returns once its pods have rolled out, and those that they replace have gone."""

    def __init__(self, target, image, scratch):
        self._target = target
        self._cluster = target.cluster
        self.image = image
        self._scratch = scratch

    def apply(self, folder):
        # The mark makes new pods, which need not wait for the kubelet to refresh a ConfigMap.
        mark = {"pyscheduler.io/e2e-folder": folder}
        pod = "/spec/template"
        patch = [
            {"op": "replace", "path": f"{pod}/spec/containers/0/image", "value": self.image},
            {"op": "add", "path": f"{pod}/metadata/annotations", "value": mark},
        ]
        overlay = {
            "resources": [os.path.relpath(DEPLOY / folder, self._scratch)],  # it must be relative
            "patches": [{"target": {"kind": "Deployment"}, "patch": json.dumps(patch)}],
        }
        (self._scratch / "kustomization.yaml").write_text(json.dumps(overlay))
        self._cluster.kubectl("apply", "--warnings-as-errors", "-k", self._scratch)
        self._wait_for_rollout(NAMESPACE)

    @contextlib.contextmanager
    def in_place_of_deploy(self, folder):
        plain, other = kustomize(DEPLOY), kustomize(DEPLOY / folder)
        added = other.keys() - plain.keys()
        try:
            self.apply(folder)
            yield
        finally:
            self._scale_to_zero(NAMESPACE, [name for kind, name in added if kind == "Deployment"])
            self.apply(".")
            names = [f"{kind}/{name}" for kind, name in added]
            self._cluster.kubectl("delete", "--ignore-not-found", "-n", NAMESPACE, *names)

    @contextlib.contextmanager
    def beside(self, folder):
        """For a folder that has no pods."""
        try:
            self._cluster.kubectl("apply", "--warnings-as-errors", "-k", DEPLOY / folder)
            yield
        finally:
            self._cluster.kubectl("delete", "--ignore-not-found", "-k", DEPLOY / folder)

    @contextlib.contextmanager
    def release(self, name, values):
        """The chart, in a namespace of the release's name. Gives a function that upgrades it."""
        repository, _, tag = self.image.rpartition(":")
        if not repository or "/" in tag:
            repository, tag = self.image, "latest"
        values = {"image": {"repository": repository, "tag": tag}, **values}
        file = self._scratch / "values.json"
        flags = [*self._cluster.flags("--kube-context"), f"--namespace={name}"]

        def helm(*command, **changes):
            file.write_text(json.dumps(values | changes))
            run("helm", *command, name, DEPLOY / "chart", "-f", file, *flags)
            self._wait_for_rollout(name)

        try:
            helm("install", "--create-namespace")
            yield functools.partial(helm, "upgrade")
        finally:
            self._scale_to_zero(name, self._deployments(name))
            run("helm", "uninstall", "--ignore-not-found", name, *flags)
            self._cluster.delete("Namespace", name)

    @contextlib.contextmanager
    def missing_crds(self):
        """The plurals of the shipped CRDs that the cluster lacks. Only those go afterwards."""
        shipped = {name for _, name in kustomize(DEPLOY / "batch" / "crds")}
        present = {each["metadata"]["name"] for each in self._cluster.list(_CRD)}
        try:
            yield [name.partition(".")[0] for name in shipped - present]
        finally:
            for name in shipped - present:
                self._cluster.kubectl("delete", "--ignore-not-found", _CRD, name)

    @contextlib.contextmanager
    def crds(self):
        with self.missing_crds() as plurals:
            for file in (DEPLOY / "batch" / "crds" / f"{plural}.yaml" for plural in plurals):
                self._cluster.kubectl("apply", "-f", file)
            self.wait_for_crds()
            yield

    def wait_for_crds(self):
        def established():
            crds = (self._cluster.get(_CRD, name) for name in shipped)
            return all(condition(each, "Established").get("status") == "True" for each in crds)

        shipped = [name for _, name in kustomize(DEPLOY / "batch" / "crds")]
        wait_for(established, 120, "the CRDs to be established")

    def _deployments(self, namespace):
        found = self._cluster.list("Deployment", namespace, label_selector=OURS)
        return [each["metadata"]["name"] for each in found]

    def _scale_to_zero(self, namespace, deployments):
        """So that they release their Leases while they still have the right to."""
        for name in set(deployments).intersection(self._deployments(namespace)):
            self._cluster.patch("Deployment", name, {"spec": {"replicas": 0}}, namespace)
        self._wait_for_rollout(namespace)

    def _wait_for_rollout(self, namespace):
        def settled():
            pods = pods_under_test(self._cluster)
            staying = {pod["metadata"]["name"] for pod in pods if is_serving(pod)}
            return self._target.running() == staying

        for name in self._deployments(namespace):
            status = ["rollout", "status", f"deployment/{name}", "--timeout=5m"]
            self._cluster.kubectl(*status, "-n", namespace)
        wait_for(settled, 120, "the old pods to go")
