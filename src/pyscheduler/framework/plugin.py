"""The base class of plugins."""

from collections.abc import Iterable
from typing import Any, ClassVar, Protocol, Self

from pyscheduler.config.args import PluginArgs
from pyscheduler.framework.events import ClusterEvent
from pyscheduler.framework.handle import Handle
from pyscheduler.model import Pod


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
    """Implementing a method is what joins an extension point:

    ======================================== ==================================================
    `pre_enqueue(pod)`                       anything but success gates the pod
    `sort_key(queued)`                       a tuple; the least is scheduled first
    `pre_filter(state, pod)`                 may return Skip or a `PreFilterResult`
    `add_pod(state, pod, other, node)`       adjust a cloned state for a what-if
    `remove_pod(state, pod, other, node)`
    `filter(state, pod, node)`               one node
    `filter_nodes(state, pod, nodes)`        all nodes: yields `(rejected mask, Status)` pairs
    `post_filter(state, pod, verdicts)`      no node fits; may return a `PostFilterResult`
    `pre_score(state, pod, nodes)`           may return Skip
    `score(state, pod, node)`                one node: a number
    `score_nodes(state, pod, nodes)`         all nodes: an array, or one number for them all
    `normalize_score(state, pod, scores)`    returns the scores, brought into 0 to 100
    `reserve(state, pod, node_name)`
    `unreserve(state, pod, node_name)`       may be called without `reserve`
    `permit(state, pod, node_name)`          may return `Status.wait(seconds)`
    `pre_bind_pre_flight(state, pod, node_name)`  Skip omits this plugin's `pre_bind`
    `pre_bind(state, pod, node_name)`
    `bind(state, pod, node_name)`            Skip passes the pod to the next binder
    `post_bind(state, pod, node_name)`
    `explain(state, pod, node)`              yields `Finding`s about a node that it rejected
    ======================================== ==================================================

    Each profile has its own instance. `handle` and `args` are set before `__init__(self)` runs.
    """

    name: ClassVar[str]
    """The plugin's name in a profile: the class's own, unless the class sets another."""

    Args: ClassVar[type[PluginArgs] | None] = None
    """The type of the plugin's `pluginConfig` args."""

    timeout: float = 30.0
    """Seconds after which an `async` hook is cancelled, as an Error. `bind` has no limit."""

    handles_pod_groups: ClassVar[bool] = False
    """Whether its `permit` honours `spec.schedulingGroup`. If none does, such pods stay pending."""

    idle_points: ClassVar[tuple[str, ...]] = ()
    """Points, such as `preFilter`, where it has no work but a configuration may still enable it."""

    handle: Handle
    args: Any

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.name = cls.__dict__.get("name", cls.__name__)

    @classmethod
    def create(cls, handle: Handle, args: PluginArgs | None) -> Self:
        plugin = cls.__new__(cls)
        plugin.handle, plugin.args = handle, args
        cls.__init__(plugin)
        return plugin

    def events(self) -> Iterable[ClusterEvent] | None:
        """What could make a pod that this plugin rejected schedulable. None means any change."""
        return None
