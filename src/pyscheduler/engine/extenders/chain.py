"""A profile's extenders, in the order in which they are asked."""

from collections.abc import Iterable
from typing import Any

from pyscheduler import config
from pyscheduler.engine.extenders.extender import Extender, Verb
from pyscheduler.engine.extenders.monitor import Monitor
from pyscheduler.engine.extenders.stored_pods import StoredPods
from pyscheduler.engine.state.backend import Backend
from pyscheduler.framework import Pod


class Extenders(list[Extender]):
    """A list, so that a cycle finds out for next to nothing that there are none."""

    def __init__(self, backend: Backend, monitor: Monitor) -> None:
        super().__init__()
        self._backend = backend
        self._monitor = monitor
        self.stored_pods = StoredPods(backend.api)

    def connect(self, specs: Iterable[config.Extender]) -> None:
        """Raises `ExtenderError`."""
        for spec in sorted(specs, key=lambda spec: spec.ignorable):
            if spec.filter_verb or spec.prioritize_verb or spec.preempt_verb or spec.bind_verb:
                self.append(Extender(spec, self._backend, self._monitor))

    def close(self) -> None:
        for extender in self:
            extender.close()

    def for_pod(self, pod: Pod, verb: Verb) -> list[Extender]:
        return [each for each in self if verb in each.paths and each.is_for(pod)]

    def judge_nodes_for(self, pod: Pod) -> bool:
        return bool(self and (self.for_pod(pod, "filter") or self.for_pod(pod, "prioritize")))

    def binder_of(self, pod: Pod) -> Extender | None:
        transport = self._backend.extenders
        if transport is None or not transport.may_bind:
            return None
        return next(iter(self.for_pod(pod, "bind")), None)

    def status(self) -> list[dict[str, Any]]:
        return [extender.status() for extender in self]
