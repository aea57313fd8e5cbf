"""A cluster as its users see it: through the official client, in plain dicts."""

from collections import Counter
from contextlib import suppress

from kubernetes import client, config, dynamic
from kubernetes.utils import parse_quantity

HOSTNAME = "kubernetes.io/hostname"

_API_VERSIONS = {
    "ClusterRoleBinding": "rbac.authorization.k8s.io/v1",
    "Deployment": "apps/v1",
    "Event": "events.k8s.io/v1",
    "Job": "batch/v1",
    "Lease": "coordination.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
    "PriorityClass": "scheduling.k8s.io/v1",
    "ReplicaSet": "apps/v1",
    "StatefulSet": "apps/v1",
    "StorageClass": "storage.k8s.io/v1",
}


class Cluster:
    def __init__(self, kubeconfig, context, scratch):
        connection = config.new_client_from_config(kubeconfig and str(kubeconfig), context)
        self.core = client.CoreV1Api(connection)
        self._dynamic = dynamic.DynamicClient(connection, cache_file=str(scratch / "discovery"))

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
        return self._dynamic.resources.get(api_version=_API_VERSIONS.get(kind, "v1"), kind=kind)


def condition(pod, kind):
    """The pod's condition of that type, or an empty one."""
    found = (each for each in pod["status"].get("conditions", ()) if each["type"] == kind)
    return next(found, {})
