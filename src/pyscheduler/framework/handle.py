"""What a plugin can ask of the scheduler."""

from collections.abc import Callable, Collection, Coroutine, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from random import Random
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from pyscheduler.cache.journal import Ledger
from pyscheduler.cache.node_info import NodeInfo
from pyscheduler.cache.pod_sets import PodIndex, PodSet
from pyscheduler.cache.term_index import AffinityTerm, TermIndex
from pyscheduler.cache.view import Nodes, Pods
from pyscheduler.framework.backend import Api, Clock
from pyscheduler.framework.policy import Gang, Holding
from pyscheduler.framework.state import CycleState
from pyscheduler.framework.status import PostFilterResult, Status
from pyscheduler.framework.supply import Supplies
from pyscheduler.framework.verdicts import Verdicts
from pyscheduler.model import HasMetadata, Pod, Resource
from pyscheduler.model.selectors import Selector
from pyscheduler.model.versions import KubernetesVersion
from pyscheduler.telemetry.logs import Logger
from pyscheduler.telemetry.metrics import PluginMetrics

K = TypeVar("K", bound=Hashable)
T = TypeVar("T", bound=HasMetadata)


class WaitingPod(Protocol):
    """A pod that holds a node while Permit plugins make it wait."""

    @property
    def pod(self) -> Pod: ...

    @property
    def node_name(self) -> str: ...

    @property
    def pending_plugins(self) -> Collection[str]: ...

    def allow(self, plugin: str) -> None:
        """The pod is bound once every plugin that made it wait has allowed it."""

    def reject(self, plugin: str, message: str) -> bool:
        """False if it comes too late: the pod has just been allowed, and will be bound."""


class PreemptionCandidate(NamedTuple):
    """A node, and the pods whose eviction would make room on it."""

    node_name: str
    victims: Sequence[Pod]
    budget_violations: int


class WhatIf(Protocol):
    """A trial in which changes add up, and are all taken back at the end.

    While it lasts, the `Handle` shows the trial's cluster. Reserve runs only for plugins that
    keep a `Ledger`, since only their reservations can be taken back.
    """

    def remove(self, pod: Pod) -> None:
        """Take a placed or nominated pod off its node."""

    async def filter(self, pod: Pod, state: CycleState | None = None) -> Verdicts:
        """Run PreFilter, Filter and the extenders of the pod's profile, or else of ours.

        Give an empty `state` to keep what PreFilter leaves in it, for `Handle.filter`.
        """

    async def place(self, pod: Pod, node_name: str | None = None) -> str | Status:
        """Schedule and reserve the pod, on that node if one is given.

        Returns the node's name, or a Status that says why there is none.
        """


class Handle(Protocol):
    """Each plugin instance has its own. What it starts through it ends with the plugin."""

    @property
    def profile_name(self) -> str: ...

    @property
    def enabled_in(self) -> frozenset[str]:
        """The names of all the profiles that have this plugin. It is empty during `__init__`."""

    @property
    def kubernetes_version(self) -> KubernetesVersion:
        """The release whose behaviour is followed. It stays the same until a restart."""

    @property
    def log(self) -> Logger: ...

    @property
    def metrics(self) -> PluginMetrics: ...

    @property
    def clock(self) -> Clock: ...

    @property
    def random(self) -> Random:
        """Seeded in simulations."""

    @property
    def api(self) -> Api: ...

    def api_client(self) -> Any:
        """The official `kubernetes.client.ApiClient`, with our credentials.

        It blocks, so call its methods through `asyncio.to_thread`. It writes only while we hold
        the Lease. Offline there is none, and this raises `ApiError`.
        """

    async def http_get(
        self,
        url: str,
        *,
        token: str = "",
        ca_file: str = "",
        insecure: bool = False,
        timeout: float = 10.0,
    ) -> bytes:
        """The body of a 200 reply, or `ApiError`. Redirects are not followed.

        Offline each request is really sent, once, and its outcome serves for the whole run.
        """

    # The cluster.

    @property
    def nodes(self) -> Nodes: ...

    def node(self, name: str) -> NodeInfo | None: ...

    @property
    def supplied_resources(self) -> Supplies:
        """What the profile's `supplied_resources` hooks say now. Not for `__init__`."""

    def pods_matching(self, selector: Selector) -> PodSet: ...

    def index_pods(
        self,
        keys_of: Callable[[Pod], Iterable[K]],
        selector_of: Callable[[K], Selector] | None = None,
        on_change: Callable[[Pod], None] | None = None,
    ) -> PodIndex[K]:
        """Keep placed and nominated pods grouped by key. `keys_of` must depend on the pod alone.

        `on_change(pod)` is called as the `holding` of a pod with keys changes, in a what-if too.
        The cache is then in mid-change, so it should only mark what has become stale.
        """

    def index_terms(self, terms_of: Callable[[Pod], tuple[AffinityTerm, ...]]) -> TermIndex:
        """Keep placed and nominated pods' terms, to add up those that select another pod."""

    def holding(self, uid: str) -> Holding:
        """What the pod holds now. In a plan, that is with the plan's changes."""

    def pending_pod(self, uid: str) -> Pod | None:
        """The latest state of a pod that the API server does not yet show as bound."""

    def watch(
        self,
        resource: Resource[T],
        on_change: Callable[[T | None, T | None], None] | None = None,
        *,
        namespace: str = "",
        name: str = "",
        selector: Selector | None = None,
    ) -> Mapping[str, T]:
        """All objects of a resource, by `namespace/name` or name, kept current between cycles.

        Call it from `__init__`: nothing is scheduled until the first list has arrived.
        `on_change(old, new)` is called for each object, and then after each change, before hints.
        With a namespace, a name or a label selector, only those objects are asked for.
        """

    def lister(self, resource: Resource[T]) -> Callable[[], Coroutine[Any, Any, list[T]]]:
        """A function that lists a resource which cannot be watched, and raises `ApiError`.

        Ask for it in `__init__`, so that offline runs know to read that kind.
        """

    # What-ifs.

    async def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Verdicts:
        """Ask the filters about a view, with a `state` that has been through PreFilter."""

    def what_if(self) -> AbstractContextManager[WhatIf]:
        """Open a trial. Outside a hook of the scheduling cycle, it raises `RuntimeError`."""

    @property
    def in_what_if(self) -> bool:
        """Whether a hook is being asked about a trial, and so must have no side effects."""

    def ledger(
        self, name: str, on_change: Callable[[Any, Any, Any], None] | None = None
    ) -> Ledger[Any, Any]:
        """A dict for what this plugin reserves, which what-ifs fork.

        The plugin's instances in all profiles share the ledger of a name, and it outlives a
        reload, so nothing is given out twice. `on_change(key, old, new)` is called for each entry,
        and then after each change, also as a what-if takes one back.
        """

    def on_release(
        self, pod: Pod, release: Callable[[], object], *, until_bound: bool = False
    ) -> None:
        """Have `release` called once, to take what the pod holds out of this plugin's ledgers.

        That is when the pod is unreserved or deleted, or a plan removes it. With `until_bound`
        it is also when the watch shows it bound.
        """

    # Preemption.

    async def preempt(
        self, state: CycleState, pod: Pod, verdicts: Verdicts
    ) -> PostFilterResult | Status:
        """For `post_filter`: evict the cheapest victims among this plugin's `evictable_pods`."""

    def wait_for_evictions(self, pod: Pod) -> bool:
        """For `pre_enqueue`: whether its victims are being evicted. If so it is retried after."""

    async def review_preemption(
        self, pod: Pod, candidates: Iterable[PreemptionCandidate]
    ) -> list[PreemptionCandidate] | PostFilterResult | None:
        """Let the extenders drop candidates and change their victims.

        None means that no extender reviews this pod, and `candidates` has not been read. If none
        is left, the result is what PostFilter should return.
        """

    # Other pods.

    def gang_of(self, pod: Pod) -> Gang | None:
        """By the `read_gang` of any profile."""

    def placed_members(self, gang: Gang) -> Pods:
        """Those that are bound or being bound, and are not terminating."""

    def reread_gang(self, key: str) -> None:
        """`read_gang` now answers otherwise for its members, placed ones too. It is retried."""

    def nominated_node(self, pod: Pod) -> str: ...

    def nominated_pods(
        self, node_name: str | None = None, *, held: bool = True, stand_ins: bool = False
    ) -> Collection[Pod]:
        """On one node, or on all. `held=False` leaves out those whose room is only held.

        `stand_ins=True` adds those that hold room for the replacements of moved pods.
        """

    def is_replacement(self, pod: Pod) -> bool:
        """Whether this pending pod takes the place of one that was moved."""

    def pods_in_transit(self, but_for: Pod | None = None) -> Collection[Pod]:
        """Moved pods that have gone, and whose replacements have no node yet. Quotas count them.

        It leaves out the one that `but_for` replaces.
        """

    def promised_start(self, pod: Pod) -> float | None:
        """If room is held for it by `expected_ends`: when that is free, in seconds since 1970."""

    def nominate(self, pod: Pod, node_name: str) -> None:
        """After this cycle, keep room for a pending pod there, or with "" stop keeping any."""

    def is_gated(self, pod: Pod) -> bool: ...

    @property
    def waiting_pods(self) -> Mapping[str, WaitingPod]:
        """By UID."""

    def activate(self, pods: Iterable[Pod], *, first: bool = False) -> None:
        """Retry these pods now, without hints or backoff. PreEnqueue still runs.

        With `first` they are tried next, in this order, whatever else is waiting.
        """

    def plugins_at(self, point: str) -> Sequence[Any]:
        """The profile's plugin instances at a point such as `postFilter`. Not for `__init__`."""

    def record_event(
        self,
        pod: Pod,
        reason: str,
        note: str,
        *,
        action: str = "Scheduling",
        event_type: Literal["Normal", "Warning"] = "Normal",
        related: Pod | None = None,
    ) -> None: ...

    # Background work.

    def spawn(self, work: Coroutine[Any, Any, object]) -> None:
        """Run a task beside the cycles. It is cancelled when the plugin ends."""

    def spawn_on_leader(self, work: Callable[[], Coroutine[Any, Any, object]]) -> None:
        """For `__init__`: run `work()` once this replica leads and its watches have caught up.

        Of the plugin's instances in all profiles, only one runs its work. If a reload replaces
        that instance, its work is cancelled, and another's starts.
        """

    def submit(self, change: Callable[[], object]) -> None:
        """Call `change` between two cycles, so that no cycle sees half of it. It cannot await."""
