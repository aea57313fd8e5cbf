"""The configuration in effect: defaulted, merged and checked."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec

from pyscheduler.config.args import Duration
from pyscheduler.config.catalog import GANG_POST_FILTER
from pyscheduler.config.errors import Location
from pyscheduler.config.redact import redact
from pyscheduler.config.schema import API_VERSION, KIND, ClientConnection, Extender, LeaderElection
from pyscheduler.model.versions import KubernetesVersion


@dataclass(frozen=True)
class Profile:
    scheduler_name: str
    percentage_of_nodes_to_score: int
    plugins: Mapping[str, tuple[str, ...]]
    """Every extension point, with its plugins in the order that they run."""
    weights: Mapping[str, int]
    """The weight of each score plugin."""
    args: Mapping[str, Any]
    """The args of each enabled plugin that has an args type."""
    not_for_gangs: tuple[str, ...] = ()
    """The postFilter plugins that are disabled at podGroupPostFilter."""


@dataclass(frozen=True)
class MissingFile:
    """A file that the configuration refers to and that is absent."""

    path: str
    location: Location
    is_kubeconfig: bool = False

    def __str__(self) -> str:
        return self.location.describe(f'there is no file "{self.path}"')


@dataclass(frozen=True)
class Configuration:
    """Two are equal if their settings are, however and wherever those were written."""

    profiles: tuple[Profile, ...]
    leader_election: LeaderElection
    client_connection: ClientConnection
    pod_initial_backoff_seconds: int
    pod_max_backoff_seconds: int
    delay_cache_until_active: bool
    extenders: tuple[Extender, ...] = field(repr=False)
    warnings: tuple[str, ...] = field(compare=False)
    missing_files: tuple[MissingFile, ...] = field(compare=False)
    kubernetes_version: KubernetesVersion
    _profiles_for: Callable[[KubernetesVersion], tuple[Profile, ...]] = field(
        compare=False, repr=False
    )

    def following(self, version: KubernetesVersion) -> Self:
        """With that version's default plugins. The file is read before the version is known."""
        return replace(self, kubernetes_version=version, profiles=self._profiles_for(version))

    def with_each_profile(self, change: Callable[[Profile], Profile]) -> Self:
        """The change holds whichever version it then follows."""
        return replace(
            self,
            profiles=tuple(map(change, self.profiles)),
            _profiles_for=lambda version: tuple(map(change, self._profiles_for(version))),
        )

    def redacted(self) -> dict[str, Any]:
        """The settings as a file would spell them, with credentials hidden."""
        settings = {
            "apiVersion": API_VERSION,
            "kind": KIND,
            "leaderElection": self.leader_election,
            "clientConnection": self.client_connection,
            "podInitialBackoffSeconds": self.pod_initial_backoff_seconds,
            "podMaxBackoffSeconds": self.pod_max_backoff_seconds,
            "delayCacheUntilActive": self.delay_cache_until_active,
            "profiles": [_spell_profile(profile) for profile in self.profiles],
            "extenders": self.extenders,
        }
        redacted: dict[str, Any] = redact(msgspec.to_builtins(settings, enc_hook=_spell_value))
        return redacted


def _spell_profile(profile: Profile) -> dict[str, Any]:
    plugins: dict[str, Any] = {"multiPoint": {"disabled": [{"name": "*"}]}}
    for point, names in profile.plugins.items():
        weights = profile.weights if point == "score" else {}
        if names:
            plugins[point] = {"enabled": [{"name": n, "weight": weights.get(n)} for n in names]}
    if profile.not_for_gangs:
        plugins[GANG_POST_FILTER] = {"disabled": [{"name": n} for n in profile.not_for_gangs]}
    return {
        "schedulerName": profile.scheduler_name,
        "percentageOfNodesToScore": profile.percentage_of_nodes_to_score,
        "plugins": plugins,
        "pluginConfig": [{"name": name, "args": args} for name, args in profile.args.items()],
    }


def _spell_value(value: object) -> str:
    return value.go_syntax() if isinstance(value, Duration) else str(value)
