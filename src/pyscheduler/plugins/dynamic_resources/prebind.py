"""PreBind: write a pod's claims, then wait until their devices are ready."""

import asyncio
from dataclasses import dataclass, field

from pyscheduler.framework import Handle, Pod, Status
from pyscheduler.plugins.dynamic_resources import conditions
from pyscheduler.plugins.dynamic_resources.claims import Claims, version
from pyscheduler.plugins.dynamic_resources.extended import ExtendedClaim
from pyscheduler.plugins.dynamic_resources.objects import Allocation, ResourceClaim
from pyscheduler.plugins.dynamic_resources.writer import ClaimChanged, Writer

_WRITE_TIMEOUT = 30.0


@dataclass
class Reservation:
    """A pod's claims with their devices, from Reserve on."""

    allocated: list[tuple[ResourceClaim, Allocation]]
    extended: ExtendedClaim | None
    """If there is one, its claim is the last of `allocated`."""
    written: list[ResourceClaim] = field(default_factory=list)
    """The pod's own claims that may list it as a user."""


class _NotReady(Exception):
    """A device's binding conditions will not be met."""


@dataclass
class PreBind:
    handle: Handle
    claims: Claims
    writer: Writer
    binding_timeout: float

    async def run(self, reservation: Reservation, pod: Pod, node_name: str) -> Status | None:
        try:
            async with asyncio.timeout(_WRITE_TIMEOUT):
                written = await self._write(reservation, pod)
            if any(allocation.has_binding_conditions for _, allocation in reservation.allocated):
                note = f"waiting for binding conditions for device on node {node_name}"
                self.handle.record_event(pod, "BindingConditionsPending", note)
                await self._wait_for_all(written)
        except TimeoutError:
            return Status.error(f"timed out after {_WRITE_TIMEOUT:g}s")
        except (ClaimChanged, _NotReady) as error:
            return Status.error(str(error))
        return None

    def undo(self, reservation: Reservation, pod: Pod) -> None:
        for claim in reservation.written:
            self.writer.unreserve(claim, pod)
        # One that the watch has yet to show is left to the next attempt, or goes with its pod.
        for claim in self.claims.left_over(pod) if reservation.extended else ():
            self.writer.delete(claim, pod)

    async def _write(self, reservation: Reservation, pod: Pod) -> list[ResourceClaim]:
        written, extended = [], reservation.extended
        for claim, allocation in reservation.allocated:
            if extended and claim is extended.claim:
                claim = await self.writer.create(extended)
            else:
                reservation.written.append(claim)
            written.append(await self.writer.reserve(claim, allocation, pod))
        # An earlier attempt may have pointed at a claim that the pod does not need on this node.
        if extended or pod.status.extended_resource_claim_status:
            await self.writer.point_at(extended, pod)
        return written

    async def _wait_for_all(self, written: list[ResourceClaim]) -> None:
        """Together, so that the first failure ends the wait."""
        waits = [asyncio.create_task(self._wait_for(claim)) for claim in written]
        try:
            await asyncio.gather(*waits)
        finally:
            for wait in waits:
                wait.cancel()

    async def _wait_for(self, written: ResourceClaim) -> None:
        claim, allocation = written, written.status.allocation
        seconds = conditions.seconds_left(claim, self.binding_timeout, self.handle.clock.now())
        try:
            # At most the timeout, since the clock that stamped the allocation may be ahead.
            async with asyncio.timeout(min(seconds, self.binding_timeout)):
                while True:
                    shown = self.claims.shown.get(claim.key)
                    if shown is None or shown.metadata.uid != claim.metadata.uid:
                        raise ClaimChanged(f"claim {claim.key} got deleted in the meantime")
                    claim = max(claim, shown, key=version)
                    if allocation and not allocation.is_same(claim.status.allocation):
                        raise ClaimChanged(f"claim {claim.key} got deallocated in the meantime")
                    if failure := conditions.failure(claim):
                        raise _NotReady(failure)
                    if conditions.are_met(claim):
                        return
                    await self.claims.next_change(claim.key)
        except TimeoutError:
            raise _NotReady(conditions.timed_out(claim)) from None
