"""One profile: its plugin instances, and their hooks in the order in which they run."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

from pyscheduler import config
from pyscheduler.cache import Cache
from pyscheduler.engine.extenders import Extenders
from pyscheduler.engine.profile import results
from pyscheduler.engine.profile.hooks import Hook, describe, status_only
from pyscheduler.engine.profile.triggers import any_change, triggers_of
from pyscheduler.engine.state.budgets import Budgets
from pyscheduler.engine.state.room import Room
from pyscheduler.engine.state.watches import Watches
from pyscheduler.framework import (
    Code,
    CycleState,
    EvictionRules,
    Ints,
    Mask,
    MoveRules,
    Nodes,
    Plugin,
    Pod,
    Status,
)
from pyscheduler.framework.plugin import overrides
from pyscheduler.framework.supply import Supplies
from pyscheduler.framework.verdicts import Rejection
from pyscheduler.queue import Gate, QueuedPod, Trigger
from pyscheduler.telemetry.metrics import Metrics

R = TypeVar("R")

FRAMEWORK = "Framework"
"""The rejector of a pod that no plugin could be asked about. No event wakes such a pod."""


@dataclass(eq=False)
class Instance:
    """A plugin that has been started, and what the engine has learnt of it."""

    plugin: Plugin
    triggers: list[Trigger] | None
    """None if it lists no events."""
    budgets: Budgets | None
    """For a plugin that chooses victims, or has pods moved."""
    keeps_ledger: Callable[[], bool]


class VictimPolicy(NamedTuple):
    evictable: Hook[Mask | None]
    rules: EvictionRules
    budgets: Budgets
    describe: Hook[str] | None

    @property
    def plugin(self) -> str:
        return self.evictable.plugin


class MovePolicy(NamedTuple):
    plugin: str
    rules: MoveRules
    budgets: Budgets


@dataclass(frozen=True)
class Scorer:
    score: Hook[results.Scores]
    normalize: Hook[results.Scores | None] | None
    weight: int


@dataclass(slots=True)
class Lineup:
    """The hooks that a search for a node goes through, and the answers that it has already."""

    pre_filter: list[Hook[Any]]
    filter_nodes: list[Hook[Any]]
    pre_score: list[Hook[Any]]
    scorers: list[Scorer]
    rejections: dict[str, list[Rejection] | None] = field(default_factory=dict)
    """By plugin, as masks over the whole cluster."""
    scores: dict[str, Ints | int | None] = field(default_factory=dict)
    """By plugin, weighted, for the whole cluster."""


class Profile:
    def __init__(
        self,
        spec: config.Profile,
        instances: Mapping[str, Instance],
        extenders: Extenders,
        cache: Cache,
        room: Room,
        watches: Watches,
        metrics: Metrics,
        random: Random,
    ) -> None:
        self.spec = spec
        self.name = spec.scheduler_name
        self.instances = instances
        self.plugins = {name: each.plugin for name, each in instances.items()}
        self.extenders = extenders
        self.cache = cache
        self.room = room
        self.random = random
        self.next_start = 0
        """Where the next search that stops early begins, so that all nodes get their turn."""
        self.watches = watches
        self._metrics = metrics
        self._triggers = {FRAMEWORK: list[Trigger]()} | {
            name: each.triggers for name, each in instances.items() if each.triggers is not None
        }
        self._key_shape: list[bool] | None = None

        hooks = self._hooks
        self.pre_enqueue = hooks("preEnqueue", "pre_enqueue", "PreEnqueue", status_only)
        (self._sort,) = hooks("queueSort", "sort_key", "QueueSort", results.sort_key)
        self.pre_filter = hooks("preFilter", "pre_filter", "PreFilter", results.pre_filter_result)
        self.add_pod = hooks("preFilter", "add_pod", "PreFilterExtensionAddPod", status_only)
        self.remove_pod = hooks(
            "preFilter", "remove_pod", "PreFilterExtensionRemovePod", status_only
        )
        self.filter_nodes = hooks("filter", "filter_nodes", "Filter", results.rejections)
        self.filter = hooks("filter", "filter", "Filter", status_only)
        self.post_filter = hooks(
            "postFilter", "post_filter", "PostFilter", results.post_filter_result
        )
        self.pre_score = hooks("preScore", "pre_score", "PreScore", status_only)
        self.scorers = [self._scorer(self.plugins[name]) for name in spec.plugins["score"]]
        self.reserve = hooks("reserve", "reserve", "Reserve", status_only)
        self.unreserve = hooks("reserve", "unreserve", "Unreserve", results.ignored)[::-1]
        self.permit = hooks("permit", "permit", "Permit", status_only)
        self.pre_flight = hooks("preBind", "pre_bind_pre_flight", "PreBindPreFlight", status_only)
        self.pre_bind = hooks("preBind", "pre_bind", "PreBind", status_only)
        self.bind = hooks("bind", "bind", "Bind", status_only)
        self.post_bind = hooks("postBind", "post_bind", "PostBind", results.ignored)
        self.stateful = {hook.plugin for hook in (*self.add_pod, *self.remove_pod)}
        """The plugins whose cycle state differs from node to node in a what-if."""
        self.has_only_built_in_filters = not extenders and self._are_built_in("preFilter", "filter")
        self.has_only_built_in_post_filters = self._are_built_in("postFilter")
        self.lineup = Lineup(self.pre_filter, self.filter_nodes, self.pre_score, self.scorers)
        reusable = filter(self._may_reuse, self.plugins)
        self.reuse = self.hooks_of(reusable, "reuse_for_replicas", "Reuse", results.reuse)
        self.replica_cycles = metrics.replica_cycles[self.name]

        # Configurations enable a gang plugin at either of these points, or at both.
        for_gangs = dict.fromkeys((*spec.plugins["preFilter"], *spec.plugins["permit"]))
        self.read_gang = self.hooks_of(for_gangs, "read_gang", "ReadGang", results.gang)
        self.gang_placements = self.hooks_of(
            for_gangs, "gang_placements", "GangPlacements", results.placements
        )
        self.report_gang = self.hooks_of(for_gangs, "report_gang", "ReportGang", results.ignored)
        self.places_gangs = bool(self.read_gang)
        self.handles_pod_groups = any(self.plugins[name].handles_pod_groups for name in for_gangs)
        self.counted_requests = hooks(
            "filter", "counted_requests", "CountedRequests", results.amounts
        )
        self.suppliers = hooks(
            "filter", "supplied_resources", "SuppliedResources", results.supplies
        )
        self.assume_ended = hooks("reserve", "assume_ended", "AssumeEnded", results.ignored)
        self.limits = hooks("preFilter", "exceeded_limits", "ExceededLimits", results.excesses)
        describers = hooks("postFilter", "describe_eviction", "DescribeEviction", results.text)
        describer_of = {hook.plugin: hook for hook in describers}
        self.victim_policies = {
            hook.plugin: VictimPolicy(
                hook,
                self.plugins[hook.plugin].eviction_rules,
                budgets,
                describer_of.get(hook.plugin),
            )
            for hook in hooks("postFilter", "evictable_pods", "EvictablePods", results.mask)
            if (budgets := instances[hook.plugin].budgets)
        }
        self.gang_victim_policies = [
            each for name, each in self.victim_policies.items() if name not in spec.not_for_gangs
        ]
        self.guards = hooks("postFilter", "protected_pods", "ProtectedPods", results.protection)
        self.vetoes = hooks("postFilter", "may_evict_together", "MayEvictTogether", results.consent)
        self.objections_to_moves = hooks(
            "postFilter", "objection_to_move", "ObjectionToMove", results.text
        )
        self.move_policy = next(self._move_policies(), None)
        self.awaited_pods = hooks("postFilter", "awaited_pods", "AwaitedPods", results.pods)
        self.expected_ends = hooks("postFilter", "expected_ends", "ExpectedEnds", results.outlook)
        self._keeps_in_line = hooks("postFilter", "keeps_in_line", "KeepsInLine", bool)
        self.room_freed = hooks("postFilter", "room_freed", "RoomFreed", results.ignored)
        self._describe_wait = hooks("postFilter", "describe_wait", "DescribeWait", results.text)
        self.room_rules = hooks("postFilter", "room_kept_from", "RoomKeptFrom", results.mask)
        self.queue_name_of = hooks("preEnqueue", "queue_name_of", "QueueNameOf", results.text)
        self.order_in_queue = hooks("preEnqueue", "order_in_queue", "OrderInQueue", results.numbers)
        self.next_turn = hooks("preEnqueue", "next_turn", "NextTurn", results.text)

    # What the queue asks.

    @property
    def supplied_resources(self) -> Supplies:
        supplies: Supplies = {}
        for hook in self.suppliers:
            supplies = {**hook.ask(), **supplies} if supplies else hook.ask()
        return supplies

    def gate(self, pod: Pod) -> Gate | None:
        for hook in self.pre_enqueue:
            if status := hook.call(pod):
                if status.code is Code.ERROR:
                    hook.log_error(pod, status)  # a gated pod gets no event or condition
                expires = status.code is Code.ERROR or self.instances[hook.plugin].triggers is None
                return Gate(hook.plugin, status.message, expires)
        return None

    def sort_key(self, queued: QueuedPod) -> tuple[Any, ...] | str:
        key = self._sort.call(queued)
        if isinstance(key, tuple):
            # Keys that cannot be compared would break the heap for every pod.
            shape = [isinstance(part, str) for part in key]
            if self._key_shape is None:
                self._key_shape = shape
            if shape == self._key_shape:
                return key
            key = Status.error(f"returned {key!r:.60}, which cannot be compared with earlier keys")
        return f'running QueueSort plugin "{self._sort.plugin}": {describe(key)}'

    def triggers(self, plugin: str) -> Sequence[Trigger]:
        if plugin not in self._triggers:
            # It lists no events. Only now that all plugins have started is every watch known.
            self._triggers[plugin] = triggers_of(plugin, any_change(self.watches.resources))
        return self._triggers[plugin]

    def borrow_triggers(self, other: "Profile") -> None:
        """A guard of another profile may be what keeps our pods from preempting."""
        for guard in other.guards:
            self._triggers.setdefault(guard.plugin, list(other.triggers(guard.plugin)))

    # Hooks.

    def with_wait_described(self, message: str, pod: Pod) -> str:
        for hook in self._describe_wait:
            if isinstance(note := hook.call(pod), Status):
                hook.log_error(pod, note)
            elif note:
                message = f"{message.removesuffix('.')}. {note}"
        return message

    def keeps_in_line(self, pod: Pod, rejectors: frozenset[str]) -> bool:
        for hook in self._keeps_in_line:
            if isinstance(answer := hook.call(pod, rejectors), Status):
                hook.log_error(pod, answer)
            elif answer:
                return True
        return False

    def is_built_in(self, plugin: str) -> bool:
        return type(self.plugins.get(plugin)).__module__.startswith("pyscheduler.plugins.")

    def observe(self, point: str, code: Code, started: float) -> None:
        self._metrics.point_duration[point, code, self.name].observe(perf_counter() - started)

    def hooks_of(
        self, plugins: Iterable[str], method: str, label: str, check: Callable[[Any], R | Status]
    ) -> list[Hook[R]]:
        return [
            Hook(plugin, label, getattr(plugin, method), check, self._metrics, self.name)
            for plugin in map(self.plugins.__getitem__, plugins)
            if overrides(plugin, method)
        ]

    def _move_policies(self) -> Iterator[MovePolicy]:
        for hook in self.objections_to_moves:
            each = self.instances[hook.plugin]
            if each.plugin.move_rules and each.budgets:
                yield MovePolicy(hook.plugin, each.plugin.move_rules, each.budgets)

    def _may_reuse(self, name: str) -> bool:
        """A subclass may have changed the answers, so each class has to consent for itself."""
        per_node = {hook.plugin for hook in self.filter} | self.stateful
        scoring = (hook for each in self.scorers for hook in (each.score, each.normalize) if hook)
        hooks = *self.pre_filter, *self.filter_nodes, *self.pre_score, *scoring
        return "reuse_for_replicas" in vars(type(self.plugins[name])) and not (
            name in per_node or any(hook.is_async for hook in hooks if hook.plugin == name)
        )

    def _are_built_in(self, *points: str) -> bool:
        return all(self.is_built_in(name) for point in points for name in self.spec.plugins[point])

    def _hooks(
        self, point: str, method: str, label: str, check: Callable[[Any], R | Status]
    ) -> list[Hook[R]]:
        return self.hooks_of(self.spec.plugins[point], method, label, check)

    def _scorer(self, plugin: Plugin) -> Scorer:
        hook = partial(Hook, plugin, metrics=self._metrics, profile=self.name)
        all_at_once = overrides(plugin, "score_nodes")
        score = plugin.score_nodes if all_at_once else _for_each_node(plugin.score)
        normalize = self.hooks_of(
            [plugin.name], "normalize_score", "ScoreExtensionNormalize", results.normalized_scores
        )
        return Scorer(
            hook("Score", score, results.scores),
            next(iter(normalize), None),
            self.spec.weights[plugin.name],
        )


def _for_each_node(score: Callable[..., Any]) -> Callable[..., Any]:
    """The per-node form of Score, as the all-nodes form."""

    def first_status_or_all(scores: list[Any]) -> Any:
        return next((score for score in scores if isinstance(score, Status)), scores)

    def score_nodes(state: CycleState, pod: Pod, nodes: Nodes) -> Any:
        return first_status_or_all([score(state, pod, node) for node in nodes])

    async def score_nodes_async(state: CycleState, pod: Pod, nodes: Nodes) -> Any:
        return first_status_or_all([await score(state, pod, node) for node in nodes])

    return score_nodes_async if inspect.iscoroutinefunction(score) else score_nodes
