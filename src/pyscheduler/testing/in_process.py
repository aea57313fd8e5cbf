"""The real engine on a cluster in memory, with a clock that the test moves."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypeVar

import structlog

from pyscheduler import config as config_file
from pyscheduler.engine import Decision
from pyscheduler.framework import KubernetesVersion, Plugin
from pyscheduler.framework.backend import ExtenderTransport
from pyscheduler.loader import load_plugins, with_built_ins
from pyscheduler.offline.world.scheduler import OfflineScheduler
from pyscheduler.testing.builders import Manifest

P = TypeVar("P", bound=Plugin)

_HEADER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


@dataclass(frozen=True)
class Attempt:
    """What one scheduling cycle saw."""

    feasible: set[str]
    scores: dict[str, dict[str, int]]
    """Plugin → node → weighted score. Empty unless several nodes were feasible."""
    node: str | None


class InProcessScheduler:
    """Each call returns once the scheduler has done all that it can without time passing.

    `plugins`, and those in `plugin_dirs`, are enabled beside the default ones, with `args` by
    plugin name. Or give a whole `config`, as a Path, YAML or a dict, which may then name them.
    They are checked as `pyscheduler run` checks them. A pod's name may be `namespace/name`.
    Parked pods are never flushed unless `max_parked` says so, so a missing hint fails the test.
    Calls of the config's extenders go to `extenders`, and fail if that is not given.
    With `graceful_deletion`, a victim stays, terminating, until the test deletes it.
    """

    def __init__(
        self,
        *plugins: type[Plugin],
        args: Mapping[str, Mapping[str, Any]] | None = None,
        config: Path | str | Mapping[str, Any] | None = None,
        plugin_dirs: Sequence[Path | str] = (),
        seed: int = 0,
        max_parked: float = math.inf,
        extenders: ExtenderTransport | None = None,
        graceful_deletion: bool = False,
        kubernetes_version: str = "1.34",
    ) -> None:
        _shorten_tracebacks()
        directories = [Path(each) for each in plugin_dirs]
        self._loaded = load_plugins(directories) if directories else with_built_ins(())
        plugins += self._loaded.from_folders
        known = with_built_ins([*self._loaded.classes, *plugins])
        if config is None:
            profile = {
                "plugins": {"multiPoint": {"enabled": [{"name": each.name} for each in plugins]}},
                "pluginConfig": [
                    {"name": name, "args": each} for name, each in (args or {}).items()
                ],
            }
            config = {"profiles": [profile]}
        elif args:
            raise ValueError("with a config, args belong in its pluginConfig")
        if isinstance(config, Path):
            configuration = config_file.load(config, known.catalog)
        else:
            text = config if isinstance(config, str) else json.dumps({**_HEADER, **config})
            configuration = config_file.parse(text, "config", known.catalog)
        configuration = configuration.following(KubernetesVersion.nearest(kubernetes_version))
        self._offline = OfflineScheduler(
            configuration, known.classes, seed=seed, max_parked=max_parked, extenders=extenders
        )
        self._cluster = self._offline.cluster
        self._cluster.graceful_deletion = graceful_deletion
        self._attempts: dict[str, list[Attempt]] = {}
        self._offline.scheduler.observers.append(self._record)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._offline.close()
        self._loaded.unload()

    # Changing the cluster.

    def add(self, *manifests: Manifest) -> None:
        """Create or replace objects of any kind. A null field is an absent one."""
        for manifest in manifests:
            self._cluster.put(json.loads(json.dumps(manifest), object_hook=_without_nulls))
        self.advance(0)

    def patch(self, kind: str, name: str, patch: Mapping[str, Any]) -> None:
        """Apply a JSON merge patch."""
        self._cluster.merge(self.get(kind, name), patch)
        self.advance(0)

    def delete(self, kind: str, name: str) -> None:
        metadata = self.get(kind, name)["metadata"]
        self._cluster.remove(kind, metadata.get("namespace", ""), metadata["name"])
        self.advance(0)

    def advance(self, seconds: float) -> None:
        """Let time pass, and then check the scheduler's cache and queue for consistency."""
        self._offline.run_for(seconds)
        self._offline.scheduler.check()

    # Looking at it.

    def now(self) -> datetime:
        """The time of day that plugins see."""
        return self._offline.loop.now()

    def find(self, kind: str, name: str) -> Manifest | None:
        namespace, _, name = name.rpartition("/")
        return self._cluster.find(kind, namespace or "default", name) or (
            self._cluster.find(kind, namespace, name)
        )

    def get(self, kind: str, name: str) -> Manifest:
        if manifest := self.find(kind, name):
            return manifest
        raise LookupError(f"there is no {kind} {name}")

    def node_of(self, pod: str) -> str | None:
        node: str | None = self.get("Pod", pod)["spec"].get("nodeName")
        return node

    def message(self, pod: str) -> str:
        """Why the pod is pending, from its PodScheduled condition."""
        return self._condition(pod).get("message", "")

    def reason(self, pod: str) -> str:
        """That condition's reason: `Unschedulable`, `SchedulerError` or none."""
        return self._condition(pod).get("reason", "")

    def events(self, pod: str) -> list[tuple[str, str]]:
        """The reason and note of each event about the pod."""
        return [(e.reason, e.note) for e in self._cluster.events if e.pod.key == _key(pod)]

    def attempts(self, pod: str) -> Sequence[Attempt]:
        return self._attempts.get(_key(pod), [])

    def queue_of(self, pod: str) -> str | None:
        """`active`, `backoff`, `unschedulable`, `gated`, `in flight`, `binding` or None."""
        queued = self._offline.scheduler.queue.get(self.get("Pod", pod)["metadata"]["uid"])
        if queued is None:
            return None
        return queued.place

    def metric(self, name: str, /, **labels: str) -> float:
        """The sum of the samples with this name and at least these labels."""
        return sum(
            sample.value
            for family in self._offline.metrics.registry.collect()
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def plugin(self, plugin: type[P], profile: str | None = None) -> P:
        """The running instance, of the first profile by default."""
        profiles = self._offline.scheduler.profiles
        instance = profiles[profile or next(iter(profiles))].plugins[plugin.name]
        assert isinstance(instance, plugin)
        return instance

    def _condition(self, pod: str) -> dict[str, str]:
        conditions = self.get("Pod", pod).get("status", {}).get("conditions", ())
        return next((each for each in conditions if each["type"] == "PodScheduled"), {})

    def _record(self, decision: Decision) -> None:
        attempt = Attempt(set(), {}, None)
        if choice := decision.choice:
            feasible = [node.name for node in choice.verdicts.nodes.subset(choice.verdicts.passed)]
            attempt = Attempt(set(feasible), {}, choice.node_name or None)
            for position, name in enumerate(feasible):
                for plugin, score in choice.scores.at(position).items() if choice.scores else ():
                    attempt.scores.setdefault(plugin, {})[name] = score
        self._attempts.setdefault(decision.pod.key, []).append(attempt)


def _shorten_tracebacks() -> None:
    """Left to itself, structlog draws a plugin's exception over pages, with the engine's locals."""
    if not structlog.is_configured():
        plain = structlog.dev.plain_traceback
        renderer = structlog.dev.ConsoleRenderer(colors=False, exception_formatter=plain)
        structlog.configure(processors=[structlog.processors.add_log_level, renderer])


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _key(pod: str) -> str:
    return pod if "/" in pod else f"default/{pod}"
