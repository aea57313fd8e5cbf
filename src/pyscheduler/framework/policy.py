"""What the hooks about gangs, victims and limits are given, and what they return."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple, Protocol

from pyscheduler.cache.arrays import Floats, Ints, Mask
from pyscheduler.cache.pod_sets import PodSet
from pyscheduler.cache.view import Nodes, Pods
from pyscheduler.model import Pod


def _no_role(_pod: Pod) -> str:
    return ""


class Disruption(Enum):
    """How a gang's members are evicted."""

    SPARE_FIRST = auto()
    """Those beyond its minimum one by one, and the rest together."""
    SINGLE = auto()
    """One by one, even if that leaves it short."""
    ALL = auto()
    """All together, the spare ones too."""


@dataclass(frozen=True)
class Gang:
    """Pods that start together, and are evicted together. Times are in seconds."""

    key: str
    """Tells it from every other gang of the cluster. It must depend on the pod alone."""
    name: str
    min_members: int
    _: KW_ONLY
    uid: str = ""
    """When this changes, the members that were placed before no longer count."""
    problem: str = ""
    """Why it cannot be scheduled at all. Its members stay pending with this message."""
    problem_reason: str = "Unschedulable"
    """The reason of their condition then. Any other keeps autoscalers away."""
    priority: int | None = None
    """If set, it takes the place of each member's own."""
    disruption: Disruption = Disruption.SPARE_FIRST
    min_roles: Mapping[str, int] = field(default_factory=dict)
    """How many members it needs of each role, by `role_of`."""
    role_of: Callable[[Pod], str] = _no_role
    min_resources: Mapping[str, int] = field(default_factory=dict)
    """What must be free for it to start, for members that do not exist yet too."""
    keep_resources: float = 600.0
    """For how long after its start the unused part of `min_resources` is kept for it."""
    permit_timeout: float = 60.0
    """The longest that members hold nodes while one of them waits at Permit."""
    backoff: float = 0.0
    """The least time between two attempts."""
    reserve_after: float = 60.0
    """When it has waited this long, room is kept from the pods that overtake it."""
    release_broken_after: float | None = None
    """When its missing members have waited this long, the rest are evicted. None is never."""
    has_topology: bool = False
    """It starts in one of `gang_placements` even if it needs only one member."""

    def __post_init__(self) -> None:
        # Raised here, the error is the plugin's. Later it would be the scheduling loop's.
        texts = all(
            isinstance(each, str)
            for each in (self.key, self.name, self.problem, self.problem_reason)
        )
        counts = (
            self.min_members,
            self.priority or 0,
            *self.min_roles.values(),
            *self.min_resources.values(),
        )
        times = self.keep_resources, self.permit_timeout, self.backoff, self.reserve_after
        numbers = all(isinstance(t, int | float) for t in (*times, self.release_broken_after or 0))
        if not (texts and self.key and numbers and all(isinstance(n, int) for n in counts)):
            raise TypeError("Gang takes a key and a name, whole numbers as minimums, and seconds")
        if not isinstance(self.disruption, Disruption):
            raise TypeError(f"{self.disruption!r} is not a Disruption")


class GangOutcome(NamedTuple):
    """What has become of a gang."""

    result: Literal["scheduled", "incomplete", "unschedulable", "error"]
    """It is `scheduled` once its minimum is bound, and `incomplete` while it lacks members."""
    message: str = ""
    fitting: int | None = None
    """If it found too few nodes, how many members have one or would."""
    victims: int = 0
    """How many pods are being evicted for it."""


@dataclass(eq=False)
class Workload:
    """What one decision is for: a lone pod, or the members that a gang needs."""

    pod: Pod
    """The one that is being placed."""
    requests: Mapping[str, int]
    """Of them all."""
    gang: Gang | None = None
    placed: Counter[str] = field(default_factory=Counter)
    """The part of `requests` that the plan has placed, and that the cluster's sums now include."""
    members: Sequence[Pod] = ()
    """The pods that `requests` was added up from."""
    placed_count: int = 0
    """How many pods the plan has placed."""
    round: int = 0
    """Which of the `EvictionRules.rounds` the search for victims is in."""

    @classmethod
    def of(cls, pod: Pod) -> "Workload":
        return cls(pod, pod.requests, members=(pod,))


class Placement(NamedTuple):
    """Nodes to try a gang on."""

    nodes: Nodes
    members: Collection[Pod] | None = None
    """Those that must go there, if not all."""
    shortfall: str = ""
    """Marks the nearest miss, which is not tried and ends the list: what the gang lacks."""


class GangRoom(Protocol):
    """The room for a gang's members: what is free, or what evictions or waiting could free."""

    @property
    def nodes(self) -> Nodes: ...

    @property
    def needed(self) -> int:
        """How many more members the gang needs."""

    @property
    def promised(self) -> Mask:
        """The nodes where room is being kept for members."""

    @property
    def fitted(self) -> Mapping[Pod, int] | None:
        """If the last placement was tried and failed: where in `nodes` some members did fit."""

    def copies(self, members: Collection[Pod]) -> Ints:
        """At most how many pods like these members each node has room for."""


class Excess(NamedTuple):
    """By how much a workload would pass a limit, and whose eviction would make up for that."""

    message: str
    resource: str
    amount: float
    among: PodSet | Iterable[Pod]
    condition_reason: str = "Unschedulable"
    held_by: Callable[[Pod], float] | None = None
    """How much of the resource a pod holds, if that is not what it requests."""


class Guarantees(NamedTuple):
    """How much may be taken from each owner. The arrays have an entry per pod."""

    owners: Ints
    """A number for each team, or -1 for a pod that is not protected."""
    surplus: Mapping[str, Floats]
    """By resource, what the pod's owner may still lose. The last victim may be larger."""


class HeldRoom(NamedTuple):
    """The waiting pods for which room is kept. The arrays have an entry per pod."""

    pods: Pods
    nominated: Mask
    """Those whose room is being freed by evictions. The others wait for it to fall free."""
    kept: Mask
    """Those whose room is kept from the workload so far. At first, priority decides."""
    is_search: bool = False
    """The workload is looking for victims, and not for room that is free."""
    is_for_later: bool = False
    """The workload is itself being promised a start, so it would not use the room now."""


class Outlook(NamedTuple):
    """What a workload's promised start is worked out from."""

    ends: Mapping[str, float]
    """By UID, when running pods will end, in seconds since the epoch. The others never do."""
    evictable: Collection[Pod] = ()
    """Those that it could evict once the rest of its room was free."""


class EvictionRules(NamedTuple):
    """How victims are searched for and evicted. The defaults are kube-scheduler's."""

    min_candidate_nodes_percentage: int = 10
    min_candidate_nodes_absolute: int = 100
    respect_disruption_budgets: bool = False
    rounds: int = 1
    """The search is made up to this often, so that a policy can allow more victims each time."""
    for_devices: bool = False
    """Whether pods are also evicted for what only their end frees, as `assume_ended` tells."""


MOVED_FROM = "pyscheduler.io/moved-from"
"""The annotation on the replacement of a pod that was moved. It names the node that it left."""


class MoveRules(NamedTuple):
    """The limits on moving pods. They are counted over the whole scheduler."""

    at_once: int = 10
    per_hour: int = 60
    hold_for: float = 120.0
    """For how many seconds after a pod has gone its replacement's room is held."""
    dry_run: bool = False
    """Only write events."""


class ProfileRules(NamedTuple):
    """How a plugin stands to others, by their names."""

    replaces: tuple[str, ...] = ()
    """They are left out at the points where it runs."""
    conflicts_with: Mapping[str, str] = {}
    """They may not be in its profile, each for this reason."""


class Holding(Enum):
    """What a pod holds on a node."""

    NOTHING = auto()
    HELD = auto()
    """Room is kept for it as that falls free."""
    NOMINATED = auto()
    """Evictions are freeing room for it."""
    PLACED = auto()
    """It is bound, or being bound."""
    LEAVING = auto()
    """It is placed, but terminating or being evicted."""
    OVERDUE = auto()
    """It is leaving, and has outstayed its grace period."""


Turns = Mapping[str, Pod]
"""By the name of a queue, the pod that is first in it, perhaps for its whole gang."""
