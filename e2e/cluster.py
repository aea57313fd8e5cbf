"""A cluster as its users see it: through the official client, in plain dicts."""

import json
import sys
from collections import Counter
from contextlib import suppress
from tempfile import NamedTemporaryFile

from kubernetes import client, config, dynamic
from kubernetes.utils import parse_quantity

from e2e.tools import run
from pyscheduler.testing import wait_for

HOSTNAME = "kubernetes.io/hostname"

_API_VERSIONS = {
    "ClusterRoleBinding": "rbac.authorization.k8s.io/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "Deployment": "apps/v1",
    "ElasticQuota": "scheduling.x-k8s.io/v1alpha1",
    "Event": "events.k8s.io/v1",
    "FlowSchema": "flowcontrol.apiserver.k8s.io/v1",
    "Job": "batch/v1",
    "Lease": "coordination.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
    "PodGroup": "scheduling.x-k8s.io/v1alpha1",
    "PriorityClass": "scheduling.k8s.io/v1",
    "PriorityLevelConfiguration": "flowcontrol.apiserver.k8s.io/v1",
    "Queue": "pyscheduler.io/v1alpha1",
    "ReplicaSet": "apps/v1",
    "RoleBinding": "rbac.authorization.k8s.io/v1",
    "StatefulSet": "apps/v1",
    "StorageClass": "storage.k8s.io/v1",
    "SubjectAccessReview": "authorization.k8s.io/v1",
}


class Cluster:
    def __init__(self, kubeconfig, context, scratch, user=None):
        connection = config.new_client_from_config(kubeconfig and str(kubeconfig), context)
        if user:
            connection.set_default_header("Impersonate-User", user)
        self.core = client.CoreV1Api(connection)
        self._dynamic = dynamic.DynamicClient(connection, cache_file=str(scratch / "discovery"))
        self._kubeconfig, self._context, self._scratch = kubeconfig, context, scratch
        self._user = user
        self._as_user = [f"--as={user}"] if user else []

    def seen_by(self, user):
        """The same cluster, with only that user's rights."""
        return Cluster(self._kubeconfig, self._context, self._scratch, user)

    def flags(self, context_flag="--context"):
        """Those that lead kubectl or Helm here."""
        values = {"--kubeconfig": self._kubeconfig, context_flag: self._context}
        return [f"{flag}={value}" for flag, value in values.items() if value]

    def kubectl(self, *args):
        cache = f"--cache-dir={self._scratch / 'kubectl'}"
        return run("kubectl", *self.flags(), *self._as_user, cache, *args)

    def pyscheduler(self, *args):
        """The command has no --as, so it gets a kubeconfig that names the user."""
        kubeconfig = json.loads(self.kubectl("config", "view", "--minify", "--flatten", "-ojson"))
        if self._user:
            kubeconfig["users"][0]["user"]["as"] = self._user
        with NamedTemporaryFile("w", dir=self._scratch) as file:
            json.dump(kubeconfig, file)
            file.flush()
            return run(sys.executable, "-m", "pyscheduler", *args, f"--kubeconfig={file.name}")

    def create(self, kind, metadata, **fields):
        resource = self._resource(kind)
        body = {"apiVersion": resource.group_version, "kind": kind, "metadata": metadata, **fields}
        return resource.create(body, namespace=metadata.get("namespace")).to_dict()

    def get(self, kind, name, namespace=None):
        return self._resource(kind).get(name=name, namespace=namespace).to_dict()

    def list(self, kind, namespace=None, **selectors):
        return self._resource(kind).get(namespace=namespace, **selectors).to_dict()["items"]

    def patch(self, kind, name, patch, namespace=None):
        self._resource(kind).patch(
            patch, name=name, namespace=namespace, content_type="application/merge-patch+json"
        )

    def delete(self, kind, name, namespace=None):
        options = {"propagationPolicy": "Background"}
        with suppress(dynamic.exceptions.NotFoundError):
            self._resource(kind).delete(name=name, namespace=namespace, body=options)

    def token(self, account, namespace):
        request = client.AuthenticationV1TokenRequest(spec=client.V1TokenRequestSpec(audiences=[]))
        reply = self.core.create_namespaced_service_account_token(account, namespace, request)
        return reply.status.token

    def may_get(self, path, user):
        spec = {"user": user, "nonResourceAttributes": {"path": path, "verb": "get"}}
        return self.create("SubjectAccessReview", {}, spec=spec)["status"]["allowed"]

    def headers_of(self, path, user):
        """Those of the reply to a GET in that user's name, even if it is refused."""
        options = {"header_params": {"Impersonate-User": user}, "serialize": False}
        try:
            return self._dynamic.request("GET", path, **options).headers
        except dynamic.exceptions.DynamicApiError as error:
            return error.headers

    def free_millicores(self):
        """By name, what is not requested on each Linux node that takes ordinary pods."""
        requested = Counter()
        for pod in self.list("Pod", field_selector="status.phase!=Succeeded,status.phase!=Failed"):
            for container in pod["spec"]["containers"] + pod["spec"].get("initContainers", []):
                cpu = container["resources"].get("requests", {}).get("cpu", 0)
                requested[pod["spec"].get("nodeName")] += parse_quantity(cpu)
        free = {}
        for node in self.list("Node", label_selector="kubernetes.io/os=linux"):
            if not node["spec"].get("taints") and not node["spec"].get("unschedulable"):
                name, cpu = node["metadata"]["name"], node["status"]["allocatable"]["cpu"]
                free[name] = int(1000 * (parse_quantity(cpu) - requested[name]))
        return free

    def _resource(self, kind):
        def discovered():
            return self._dynamic.resources.search(api_version=api_version, kind=kind)

        # A new CRD takes a moment to be listed.
        api_version = _API_VERSIONS.get(kind, "v1")
        return wait_for(discovered, 90, f"{kind} to be served")[0]


def condition(manifest, kind):
    """The object's condition of that type, or an empty one."""
    found = (each for each in manifest["status"].get("conditions") or () if each["type"] == kind)
    return next(found, {})
