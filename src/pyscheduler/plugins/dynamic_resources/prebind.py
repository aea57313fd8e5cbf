"""PreBind: write a pod's claims, then wait until their devices are ready."""

import asyncio
from dataclasses import dataclass, field

from pyscheduler.framework import Handle, Pod, Status
from pyscheduler.plugins.dynamic_resources.claims import Claims
from pyscheduler.plugins.dynamic_resources.extended import ExtendedClaim
from pyscheduler.plugins.dynamic_resources.objects import Allocation, ResourceClaim
from pyscheduler.plugins.dynamic_resources.readiness import Readiness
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


@dataclass
class PreBind:
    handle: Handle
    claims: Claims
    writer: Writer
    readiness: Readiness

    async def run(self, reservation: Reservation, pod: Pod, node_name: str) -> Status | None:
        try:
            async with asyncio.timeout(_WRITE_TIMEOUT):
                written = await self._write(reservation, pod)
        except TimeoutError:
            return Status.error(f"timed out after {_WRITE_TIMEOUT:g}s")
        except ClaimChanged as change:
            return Status.error(str(change))
        return await self.readiness.wait(written, pod, node_name)

    def undo(self, reservation: Reservation, pod: Pod) -> None:
        # The claim controller frees the devices only if it is the one to remove their last user.
        latest = self.handle.pending_pod(pod.uid)
        for claim in reservation.written if latest and not latest.terminating else ():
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
