"""One profile: its plugin instances, and their hooks in the order in which they run."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

from pyscheduler import config
from pyscheduler.engine.extenders import Extenders
from pyscheduler.engine.loop.handle import PluginHandle
from pyscheduler.engine.profile import results
from pyscheduler.engine.profile.hooks import Hook, describe, status_only
from pyscheduler.engine.profile.wakers import any_change, wakers_of
from pyscheduler.engine.runtime import Runtime
from pyscheduler.framework import Code, CycleState, Nodes, Plugin, Pod, Status
from pyscheduler.framework.backend import ExtenderError
from pyscheduler.queue import Gate, QueuedPod, Waker

R = TypeVar("R")

FRAMEWORK = "Framework"
"""The rejector of a pod that no plugin could be asked about. No event wakes such a pod."""


class PluginSetupError(Exception):
    """A plugin could not be started."""


@dataclass(frozen=True)
class Scorer:
    score: Hook[results.Scores]
    normalize: Hook[results.Scores | None] | None
    weight: int


class Profile:
    def __init__(
        self,
        spec: config.Profile,
        classes: Mapping[str, type[Plugin]],
        runtime: Runtime,
        extenders: Sequence[config.Extender],
    ) -> None:
        """A plugin of the running profile of that name is kept if its class and args are equal."""
        self.spec = spec
        self.name = spec.scheduler_name
        self.runtime = runtime
        self._point_duration = runtime.metrics.point_duration
        self.plugins: dict[str, Plugin] = {}
        self.handles: dict[str, PluginHandle] = {}
        self._wakers: dict[str, list[Waker]] = {FRAMEWORK: []}
        self.lists_events: set[str] = set()
        """The plugins that say which events matter to them."""
        self._key_shape: list[bool] | None = None
        self.extenders = Extenders(runtime)
        try:
            self._connect(extenders)
            for name in dict.fromkeys(name for names in spec.plugins.values() for name in names):
                self._start(classes[name])
        except PluginSetupError:
            self.close()
            raise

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
        self.handles_pod_groups = any(
            self.plugins[name].handles_pod_groups for name in spec.plugins["permit"]
        )

    def close(self) -> None:
        self.extenders.close()
        for handle in self.handles.values():
            handle.close()

    # What the queue asks.

    def gate(self, pod: Pod) -> Gate | None:
        for hook in self.pre_enqueue:
            if status := hook.call(pod):
                if status.code is Code.ERROR:
                    hook.log_error(pod, status)  # a gated pod gets no event or condition
                expires = status.code is Code.ERROR or hook.plugin not in self.lists_events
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

    def wakers(self, plugin: str) -> Sequence[Waker]:
        if plugin not in self._wakers:
            # It lists no events. Only now that all plugins have started is every watch known.
            self._wakers[plugin] = wakers_of(plugin, any_change(self.runtime.watches.resources))
        return self._wakers[plugin]

    # Metrics.

    def observe(self, point: str, code: Code, started: float) -> None:
        self._point_duration[point, code, self.name].observe(perf_counter() - started)

    def _connect(self, extenders: Sequence[config.Extender]) -> None:
        try:
            self.extenders.connect(extenders)
        except ExtenderError as error:
            raise PluginSetupError(str(error)) from None

    def _start(self, plugin_class: type[Plugin]) -> None:
        name = plugin_class.name
        if self._take_over(plugin_class):
            return
        handle = self.handles[name] = PluginHandle(name, self)
        try:
            plugin = self.plugins[name] = plugin_class.create(handle, self.spec.args.get(name))
            events = plugin.events()
            if events is not None:
                self.lists_events.add(name)
                self._wakers[name] = wakers_of(name, events)
                for waker in self._wakers[name]:
                    handle.watch_for_hints(waker.event.resource)
        except (Exception, SystemExit) as error:
            raise PluginSetupError(
                f'starting plugin "{name}" of profile "{self.name}": '
                f"{type(error).__name__}: {error}"
            ) from error

    def _take_over(self, plugin_class: type[Plugin]) -> bool:
        name, running = plugin_class.name, self.runtime.profiles.get(self.name)
        if running is None or type(running.plugins.get(name)) is not plugin_class:
            return False
        if running.spec.args.get(name) != self.spec.args.get(name):
            return False
        self.plugins[name], self.handles[name] = running.plugins[name], running.handles[name]
        self.handles[name].holders += 1
        if name in running.lists_events:
            self.lists_events.add(name)
            self._wakers[name] = running._wakers[name]
        return True

    def _hooks(
        self, point: str, method: str, label: str, check: Callable[[Any], R | Status]
    ) -> list[Hook[R]]:
        return [
            Hook(plugin, label, getattr(plugin, method), check, self.runtime.metrics, self.name)
            for plugin in map(self.plugins.__getitem__, self.spec.plugins[point])
            if hasattr(plugin, method)
        ]

    def _scorer(self, plugin: Any) -> Scorer:
        hook = partial(Hook, plugin, metrics=self.runtime.metrics, profile=self.name)
        score = getattr(plugin, "score_nodes", None) or _for_each_node(plugin.score)
        normalize = getattr(plugin, "normalize_score", None)
        return Scorer(
            hook("Score", score, results.scores),
            normalize and hook("ScoreExtensionNormalize", normalize, results.normalized_scores),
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
