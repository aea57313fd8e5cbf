"""What the actions are given of a gang, and what is remembered from one attempt to the next."""

import math
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple

from pyscheduler.engine.actions.counts import Counts
from pyscheduler.engine.actions.fill import PodsToPlace
from pyscheduler.engine.actions.placements import Placements
from pyscheduler.engine.actions.setback import Setback
from pyscheduler.engine.plan.plan import TIME_LIMIT, Plan, Planner
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.engine.state.members import Members
from pyscheduler.framework import Gang, Pod
from pyscheduler.queue import QueuedGang


class Preempted(NamedTuple):
    nodes: Mapping[Pod, str]
    victims: Sequence[Pod]
    note: str
    message: str = "preempted pods are leaving"


@dataclass
class GangWait:
    since: float | None = None
    """When it first failed with all its members there."""
    setback: Setback | None = None
    refused_shapes: set[Hashable] = field(default_factory=set)
    preempted: Preempted | None = None
    """Set while its victims are leaving."""
    has_room_kept: bool = True
    """True at first, since an earlier leader may have nominated its members."""
    time_limit: float = TIME_LIMIT
    release_at: float = math.inf


@dataclass
class GangAttempt:
    entry: QueuedGang
    profile: Profile
    gang: Gang
    members: Members
    wanted: PodsToPlace
    wait: GangWait
    planner: Planner
    counts: Counts = field(init=False)
    """Set by allocate, which always runs first."""

    def placements(self, counts: Counts) -> Placements:
        return Placements(self.gang, self.wanted, counts)

    def plan(self, *, rehearsal: bool) -> AbstractContextManager[Plan]:
        seconds, own = self.wait.time_limit, self.wanted.promised
        return self.planner.open(self.profile, rehearsal=rehearsal, seconds=seconds, withdraw=own)
