from pyscheduler.framework import ApiError, ApiObject, Plugin, Resource, Status

IDENTITY = "example.com/identity"
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts", ApiObject.from_json)


class IdentityCheck(Plugin):
    """Binds a pod annotated `example.com/identity` only if its ServiceAccount has the same one.

    The scheduler's role needs `get` on `serviceaccounts`.
    """

    timeout = 5

    def pre_bind_pre_flight(self, state, pod, node_name):
        return None if IDENTITY in pod.annotations else Status.skip()

    async def pre_bind(self, state, pod, node_name):
        name = pod.raw["spec"].get("serviceAccountName", "default")
        try:
            account = await self.handle.api.get(SERVICE_ACCOUNTS, pod.namespace, name)
        except ApiError as error:
            if error.code != 404:
                raise  # the pod is not bound, and is retried after its backoff
            return Status.unschedulable(f"there is no ServiceAccount {name}")
        if account.annotations.get(IDENTITY) != pod.annotations[IDENTITY]:
            return Status.unschedulable(f"ServiceAccount {name} lacks the pod's identity")
        return None
