"""Manifests, a recording sink and waiting, for the tests of the API server's clients."""

import asyncio
import inspect

from pyscheduler.model import Pod


def pod_manifest(name, namespace="default", *, metadata=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, **(metadata or {})},
        "spec": {"containers": [{"name": "main", "image": "pause"}], **spec},
    }


def create_pod(cluster, name, **fields):
    return Pod.from_dict(cluster.client.create(pod_manifest(name, **fields)))


def node_of(cluster, name):
    return cluster.client.get("Pod", name)["spec"].get("nodeName")


def label(cluster, name, value):
    cluster.client.patch("Pod", name, {"metadata": {"labels": {"step": value}}})


def new_account(cluster, name):
    """The token of a new ServiceAccount that has no permissions."""
    cluster.client.create({"kind": "ServiceAccount", "metadata": {"name": name}})
    return cluster.service_account_token(name)


def grant(cluster, account, **rule):
    header = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": account}}
    cluster.client.create({**header, "kind": "ClusterRole", "rules": [rule]})
    cluster.client.create(
        {
            **header,
            "kind": "ClusterRoleBinding",
            "roleRef": {"kind": "ClusterRole", "name": account},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": "default"}],
        }
    )


async def until(condition, timeout=30):
    """Like `wait_for`, but the event loop goes on running. `condition` may be async."""
    async with asyncio.timeout(timeout):
        while True:
            result = condition()
            if inspect.isawaitable(result):
                result = await result
            if result:
                return result
            await asyncio.sleep(0.01)


class Recorder:
    def __init__(self):
        self.objects = {}
        self.changes = []
        self.syncs = 0

    def changed(self, old, new):
        name = (old or new).metadata.name
        self.changes.append(("update" if old and new else "add" if new else "delete", name))
        if new:
            self.objects[name] = new
        else:
            del self.objects[name]

    def synced(self):
        self.syncs += 1
