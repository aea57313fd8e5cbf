"""The base class of plugins, which declares every hook."""

import inspect
from collections.abc import Awaitable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, Self, TypeAlias, TypeVar

from numpy.typing import ArrayLike

from pyscheduler.cache.arrays import Mask
from pyscheduler.cache.node_info import NodeInfo
from pyscheduler.cache.view import Nodes, Pods
from pyscheduler.config.args import PluginArgs
from pyscheduler.framework.events import ClusterEvent
from pyscheduler.framework.findings import Finding
from pyscheduler.framework.handle import Handle
from pyscheduler.framework.policy import (
    EvictionRules,
    Excess,
    Gang,
    GangOutcome,
    GangRoom,
    Guarantees,
    HeldRoom,
    MoveRules,
    Outlook,
    Placement,
    ProfileRules,
    Turns,
    Workload,
)
from pyscheduler.framework.reuse import Reuse
from pyscheduler.framework.state import CycleState
from pyscheduler.framework.status import PostFilterResult, PreFilterResult, Status
from pyscheduler.framework.supply import Supplies
from pyscheduler.framework.verdicts import Rejections, Verdicts
from pyscheduler.model import Pod

T = TypeVar("T")

MaybeAsync: TypeAlias = T | Awaitable[T]


class QueuedPod(Protocol):
    """What `sort_key` is given."""

    @property
    def pod(self) -> Pod: ...

    @property
    def timestamp(self) -> float:
        """When it was added to the queue or last failed, on the monotonic clock."""

    @property
    def attempts(self) -> int: ...


class Plugin:
    """Overriding a hook is what joins its extension point. One that gives `MaybeAsync` may await.

    Each profile has its own instance. `handle` and `args` are set before `__init__(self)` runs.
    """

    name: ClassVar[str]
    """The plugin's name in a profile: the class's own, unless the class sets another."""

    Args: ClassVar[type[PluginArgs] | None] = None
    """The type of the plugin's `pluginConfig` args."""

    timeout: float = 30.0
    """Seconds after which an `async` hook is cancelled, as an Error. `bind` has no limit."""

    handles_pod_groups: ClassVar[bool] = False
    """Whether it honours `spec.schedulingGroup`. If no plugin does, such pods stay pending."""

    idle_points: ClassVar[tuple[str, ...]] = ()
    """Points, such as `preFilter`, where it has no work but a configuration may still enable it."""

    profile_rules: ClassVar[ProfileRules] = ProfileRules()
    """Which plugins it replaces in a profile, and which may not be beside it."""

    eviction_rules: EvictionRules = EvictionRules()
    """For a plugin with `evictable_pods`. Set it in the class or in `__init__`."""

    move_rules: MoveRules | None = None
    """With these and `objection_to_move`, pods are moved to make room for the profile's jobs."""

    handle: Handle
    args: Any

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.name = cls.__dict__.get("name", cls.__name__)
        # A mixin that is listed after `Plugin` must not have its hooks hidden by the declarations.
        for mixin in cls.__mro__[cls.__mro__.index(Plugin) + 1 :]:
            for hook in HOOKS & vars(mixin).keys():
                if not _defines(cls, hook):
                    setattr(cls, hook, vars(mixin)[hook])

    @classmethod
    def create(cls, handle: Handle, args: PluginArgs | None) -> Self:
        plugin = cls.__new__(cls)
        plugin.handle, plugin.args = handle, args
        cls.__init__(plugin)
        return plugin

    def events(self) -> Iterable[ClusterEvent] | None:
        """What could make a pod that this plugin rejected schedulable. None means any change."""
        return None

    # One pod's way, in order.

    def pre_enqueue(self, pod: Pod) -> Status | None:
        """Anything but success keeps the pod out of the queue."""
        return None

    def sort_key(self, queued: QueuedPod) -> tuple[float | str, ...] | float | str:
        """The least is scheduled first."""
        return ()

    def pre_filter(
        self, state: CycleState, pod: Pod
    ) -> MaybeAsync[PreFilterResult | Status | None]:
        """Reject the pod, narrow its nodes, or with Skip omit this plugin's filter."""
        return None

    def add_pod(self, state: CycleState, pod: Pod, other: Pod, node: NodeInfo) -> Status | None:
        """Adjust a clone of the state, as if `other` were on that node."""
        return None

    def remove_pod(self, state: CycleState, pod: Pod, other: Pod, node: NodeInfo) -> Status | None:
        """Adjust a clone of the state, as if `other` had left that node."""
        return None

    def filter(self, state: CycleState, pod: Pod, node: NodeInfo) -> MaybeAsync[Status | None]:
        """Judge one node."""
        return None

    def filter_nodes(
        self, state: CycleState, pod: Pod, nodes: Nodes
    ) -> MaybeAsync[Rejections | Status | None]:
        """Judge all nodes at once, with pairs of a mask and a rejection."""
        return None

    def post_filter(
        self, state: CycleState, pod: Pod, verdicts: Verdicts
    ) -> MaybeAsync[PostFilterResult | Status | None]:
        """No node fits. Unschedulable passes the pod to the next plugin."""
        return Status.unschedulable()

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> MaybeAsync[Status | None]:
        """Skip omits this plugin's score."""
        return None

    def score(self, state: CycleState, pod: Pod, node: NodeInfo) -> MaybeAsync[float | Status]:
        """Rate one node."""
        return 0

    def score_nodes(
        self, state: CycleState, pod: Pod, nodes: Nodes
    ) -> MaybeAsync[ArrayLike | Status]:
        """Rate all nodes at once, with an array or one number for them all."""
        return 0

    def normalize_score(
        self, state: CycleState, pod: Pod, scores: Any
    ) -> MaybeAsync[ArrayLike | Status | None]:
        """Bring the array of scores into 0 to 100."""
        return None

    def reserve(self, state: CycleState, pod: Pod, node_name: str) -> MaybeAsync[Status | None]:
        """The pod is assumed on that node."""
        return None

    def unreserve(self, state: CycleState, pod: Pod, node_name: str) -> MaybeAsync[object]:
        """It has lost the node again. This may be called with no `reserve` before it."""
        return None

    def permit(self, state: CycleState, pod: Pod, node_name: str) -> MaybeAsync[Status | None]:
        """`Status.wait(seconds)` holds the pod on its node."""
        return None

    def pre_bind_pre_flight(
        self, state: CycleState, pod: Pod, node_name: str
    ) -> MaybeAsync[Status | None]:
        """Skip omits this plugin's `pre_bind`."""
        return None

    def pre_bind(self, state: CycleState, pod: Pod, node_name: str) -> MaybeAsync[Status | None]:
        """Do what must be done before the Binding."""
        return None

    def bind(self, state: CycleState, pod: Pod, node_name: str) -> MaybeAsync[Status | None]:
        """Skip passes the pod to the next binder."""
        return Status.skip()

    def post_bind(self, state: CycleState, pod: Pod, node_name: str) -> MaybeAsync[object]:
        """The pod is bound."""
        return None

    def explain(
        self, state: CycleState, pod: Pod, node: NodeInfo
    ) -> MaybeAsync[Iterable[Finding] | Finding | None]:
        """Give the numbers and names behind this plugin's rejection of a node."""
        return None

    def reuse_for_replicas(self, pod: Pod) -> Reuse | None:
        """Let this plugin's filtering and scoring for the pod stand for its replicas too.

        Replicas agree only in their namespace and the fields of `pod.spec`, so it must read nothing
        else of them, such as labels or `pod.raw`. A subclass does not inherit the consent.
        """
        return None

    # Policy for gangs, victims and teams. These hooks are provisional.

    def read_gang(self, pod: Pod) -> Gang | None:
        """The gang that the pod is in, as it is specified now."""
        return None

    def gang_placements(
        self, gang: Gang, members: Sequence[Pod], room: GangRoom
    ) -> Iterable[Placement] | None:
        """Where to try the gang, best first. None leaves it to other plugins, or to all nodes."""
        return None

    def report_gang(self, gang: Gang, outcome: GangOutcome) -> object:
        """Hear, on the leader, what has become of a gang of this profile. It may be no news."""
        return None

    def counted_requests(self, pod: Pod) -> Mapping[str, int] | None:
        """The amounts for which this plugin's filter demands free allocatable room."""
        return None

    def supplied_resources(self) -> Supplies | None:
        """Those that this plugin's filter judges, on the nodes whose allocatable has none."""
        return None

    def exceeded_limits(self, workload: Workload) -> Iterable[Excess] | None:
        """The limits that the workload would pass, wherever it ran."""
        return None

    def evictable_pods(self, workload: Workload, pods: Pods) -> Mask | None:
        """Which of these pods may be evicted for the workload."""
        return None

    def protected_pods(self, workload: Workload, pods: Pods) -> Mask | Guarantees | None:
        """Which may not, or only so far. It is asked about the workloads of every profile."""
        return None

    def may_evict_together(self, workload: Workload, victims: Sequence[Pod]) -> bool | None:
        """False rules out these victims, whole gangs included. It is asked about any profile's."""
        return None

    def describe_eviction(self, workload: Workload, victim: Pod) -> str | None:
        """For the event of a pod that is being evicted by this plugin's `evictable_pods`."""
        return None

    def objection_to_move(
        self, workload: Workload | None, pod: Pod, others: Sequence[Pod]
    ) -> str | None:
        """Why the pod may not be moved beside those others. It is asked about every profile's."""
        return None

    def describe_wait(self, pod: Pod) -> str | None:
        """A sentence to end the message of a pod that stays pending."""
        return None

    def awaited_pods(self, workload: Workload) -> Collection[Pod] | None:
        """Those whose room is kept for the workload as they end. None leaves it to its gang."""
        return None

    def expected_ends(self, workload: Workload) -> Outlook | None:
        """When running pods will end. The workload is promised the first time at which it fits."""
        return None

    def keeps_in_line(self, pod: Pod, rejected_by: frozenset[str]) -> bool | None:
        """After a failure. With True, freed room does not wake it, and this plugin has to."""
        return None

    def room_freed(self, pod: Pod) -> object:
        """Hear that a pod has given up room, or room that was kept for it, on its node."""
        return None

    def assume_ended(self, members: Sequence[Pod], pods: Pods) -> object:
        """In a plan that waits for these pods to end: note in a ledger what that would free."""
        return None

    def room_kept_from(self, workload: Workload, held: HeldRoom) -> Mask | None:
        """Whose room the workload must leave free. It is asked about every profile's."""
        return None

    def queue_name_of(self, pod: Pod) -> str:
        """The queue that the pod takes its turn in."""
        return ""

    def order_in_queue(self, pod: Pod) -> tuple[float, ...]:
        """Within that queue the least goes first, and `sort_key` only breaks ties."""
        return ()

    def next_turn(self, turns: Turns) -> str | None:
        """The queue to serve next. It is asked at each pop."""
        return None


HOOKS = frozenset(
    name for name, member in vars(Plugin).items() if inspect.isfunction(member) and name[0] != "_"
) - {"events"}


QUEUE_HOOKS = frozenset(
    [
        *("may_evict_together", "describe_eviction", "describe_wait", "order_in_queue"),
        *("awaited_pods", "expected_ends", "keeps_in_line", "room_freed"),
    ]
)
"""Hooks only in a plugin with `queue_name_of`, since older ones may have helpers of these names."""


def overrides(plugin: Plugin | type[Plugin], hook: str) -> bool:
    is_a_hook = hook not in QUEUE_HOOKS or _defines(plugin, "queue_name_of")
    return is_a_hook and _defines(plugin, hook)


def _defines(plugin: Plugin | type[Plugin], hook: str) -> bool:
    method = getattr(plugin, hook)
    return method is not None and getattr(method, "__func__", method) is not vars(Plugin)[hook]
