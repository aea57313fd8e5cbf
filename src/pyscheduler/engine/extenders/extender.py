"""One extender: which pods it is for, and a call with its bookkeeping."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Literal, TypeVar

from pyscheduler import config
from pyscheduler.config.redact import redact
from pyscheduler.engine.extenders.monitor import Monitor
from pyscheduler.engine.state.backend import Backend
from pyscheduler.framework import Pod
from pyscheduler.framework.backend import ExtenderError, NotLeader

R = TypeVar("R")
Verb = Literal["filter", "prioritize", "preempt", "bind"]

REJECTOR = "Extender"
"""It stands for all extenders, and as it lists no events, any change wakes its pods."""


class Extender:
    def __init__(self, spec: config.Extender, backend: Backend, monitor: Monitor) -> None:
        self.spec = spec
        self.name: str = redact(spec.url_prefix)
        paths: dict[Verb, str] = {
            "filter": spec.filter_verb,
            "prioritize": spec.prioritize_verb,
            "preempt": spec.preempt_verb,
            "bind": spec.bind_verb,
        }
        self.paths = {verb: path for verb, path in paths.items() if path}
        self._managed = frozenset(resource.name for resource in spec.managed_resources)
        self._clock = backend.clock
        self._monitor = monitor
        self._health = {
            verb: monitor.health(self.name, verb, path) for verb, path in self.paths.items()
        }
        transport = backend.extenders
        try:
            self._connection = transport.connect(spec) if transport else None
        except ExtenderError as error:
            raise ExtenderError(f'extender "{self.name}": {error}') from None

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def is_for(self, pod: Pod) -> bool:
        return not self._managed or any(
            not self._managed.isdisjoint(amounts)
            for container in (*pod.spec.containers, *pod.spec.init_containers)
            for amounts in (container.resources.requests, container.resources.limits)
        )

    async def call(self, verb: Verb, request: bytes, read: Callable[[bytes], R]) -> R:
        """`read` checks the reply, so a bad one counts as a failure. Raises `ExtenderError`."""
        started = self._clock.monotonic()
        try:
            if self._connection is None:
                raise ExtenderError("extenders are not called in this run", sent=False)
            binds = verb == "bind"
            with nullcontext() if binds else self._monitor.cycle_waits():
                result = read(await self._connection.post(self.paths[verb], request, binds=binds))
        except ExtenderError as error:
            if not isinstance(error, NotLeader):
                self._health[verb].record(self._clock.monotonic() - started, redact(str(error)))
            raise
        self._health[verb].record(self._clock.monotonic() - started, None)
        return result

    def describe(self, verb: Verb, error: Exception) -> str:
        return f'running {verb} extender "{self.name}": {redact(str(error))}'

    def status(self) -> dict[str, Any]:
        known = [each.healthy for each in self._health.values() if each.healthy is not None]
        return {
            "urlPrefix": self.name,
            "ignorable": self.spec.ignorable,
            "healthy": all(known) if known else None,
            "verbs": {verb: health.status() for verb, health in self._health.items()},
        }
