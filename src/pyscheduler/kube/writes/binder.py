"""Posts Bindings, and finds out what became of those whose reply was lost."""

import asyncio
import math
import time
from collections.abc import Mapping

import msgspec

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube.transport.client import Client, decoded
from pyscheduler.kube.transport.errors import Fenced, NotSent, may_have_committed
from pyscheduler.kube.transport.pacing import LogLimiter, backoff
from pyscheduler.kube.transport.slots import Backlog, Slot, Slots
from pyscheduler.model import PODS, Fields, ObjectMeta, Pod
from pyscheduler.telemetry.logs import get_logger

_log = get_logger()

_FIRST_BACKOFF = 0.05
_LONGEST_BACKOFF = 4.0
_BURST_GAP = 0.025
_CONCURRENT_READS = 32
# Long enough for the slowest webhook that is allowed, which the usual timeout is not.
_PATIENCE_AFTER_TIMEOUT = 1.75
_REPLY_ALLOWANCE = 1.05


class _Assignment(Fields):
    node_name: str = ""


class _Placement(Fields):
    """No more of a pod than is needed, so that no odd field can leave a Binding unsettled."""

    metadata: ObjectMeta
    spec: _Assignment


_decode_placement = msgspec.json.Decoder(_Placement).decode


def binding_of(pod: Pod, node_name: str, annotations: Mapping[str, str] | None = None) -> bytes:
    metadata = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    return msgspec.json.encode(
        {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {**metadata, "annotations": dict(annotations)} if annotations else metadata,
            "target": {"kind": "Node", "name": node_name},
        }
    )


class Binder:
    def __init__(self, client: Client, concurrency: int) -> None:
        self._client = client
        self._slots = Slots(concurrency)
        self._reads = asyncio.Semaphore(_CONCURRENT_READS)
        self.unsettled = Backlog(self._slots)
        """Calls of `bind` that have yet to return."""
        self._stopping = False
        self._last_bound_at = -math.inf
        self._log_limiter = LogLimiter()

    def in_burst(self) -> bool:
        return self._slots.held > 0 or time.monotonic() - self._last_bound_at < _BURST_GAP

    def stop(self) -> None:
        """Leave to the next leader the Bindings of stalled namespaces that are not yet sent."""
        self._stopping = True

    async def bind(
        self, pod: Pod, node_name: str, annotations: Mapping[str, str] | None = None
    ) -> None:
        self.unsettled.add(pod.namespace)
        try:
            await self._bind(pod, node_name, binding_of(pod, node_name, annotations))
        finally:
            self.unsettled.remove(pod.namespace)

    async def _bind(self, pod: Pod, node_name: str, body: bytes) -> None:
        patient = False
        may_commit_until = -math.inf  # Set once the outcome of an attempt is unknown.
        failures = 0
        while True:
            try:
                async with self._slots.take(pod.namespace) as slot:
                    is_stalled = pod.namespace in self._slots.stalled
                    if self._stopping and is_stalled and may_commit_until == -math.inf:
                        break
                    await self._post(pod, body, slot, patient=patient)
                return
            except ApiError as failure:
                error = failure
            if may_have_committed(error):
                may_commit_until = time.monotonic() + self._longest_wait(patient) * _REPLY_ALLOWANCE
                patient |= error.code == 504
            elif isinstance(error, Fenced) or not isinstance(error, NotSent):
                if may_commit_until == -math.inf and error.code != 409:
                    raise error
                final = time.monotonic() > may_commit_until and not isinstance(error, Fenced)
                landed = await self._has_landed(pod, node_name, unbound_is_final=final)
                if landed:
                    return
                if landed is not None:
                    raise error
            failures += 1
            if self._log_limiter.allows(error.code):
                _log.warning("Repeating a Binding", pod=pod.key, node=node_name, err=str(error))
            await asyncio.sleep(backoff(failures, _FIRST_BACKOFF, _LONGEST_BACKOFF))
        raise NotSent("not sent, since the scheduler is stopping")

    def _longest_wait(self, patient: bool) -> float:
        return self._client.timeout * (_PATIENCE_AFTER_TIMEOUT if patient else 1)

    async def _post(self, pod: Pod, body: bytes, slot: Slot, *, patient: bool) -> None:
        # Stating the timeout bounds how long after a lost reply the server may still commit.
        # Should we die now, that must be before a standby gives the room away.
        timeout = wait = self._longest_wait(patient)
        if not patient and (left := self._client.until_takeover()) < wait:
            timeout = int(max(left, 1))
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/binding?timeout={timeout:g}s"
        await self._client.request("POST", path, body, timeout=wait * _REPLY_ALLOWANCE, slot=slot)
        self._last_bound_at = time.monotonic()

    async def _has_landed(self, pod: Pod, node_name: str, *, unbound_is_final: bool) -> bool | None:
        """Whether the pod is on the node, or None if that cannot be told yet.

        A refusal alone does not say: a pod that was bound and is being deleted gets a 409 too.
        """
        try:
            async with self._reads:
                reply = await self._client.request("GET", PODS.path(pod.namespace, pod.name))
            current = decoded(reply, _decode_placement)
        except ApiError as error:
            return False if error.reason == "NotFound" else None
        if current.metadata.uid != pod.uid:
            return False
        if current.spec.node_name:
            return current.spec.node_name == node_name
        return False if unbound_is_final or current.metadata.deletion_timestamp else None
