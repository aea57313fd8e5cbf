"""The configuration file and the plugin folders, as they were last read without a fault."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace

from msgspec.structs import asdict

from pyscheduler import config, loader
from pyscheduler.app.options import Options, StartupError
from pyscheduler.model.versions import KubernetesVersion
from pyscheduler.telemetry.logs import get_logger

log = get_logger()

_NEED_A_RESTART = {
    "leader_election": "leaderElection",
    "client_connection": "clientConnection",
    "delay_cache_until_active": "delayCacheUntilActive",
}


@dataclass(frozen=True)
class Version:
    """Differs whenever the files' content does."""

    config: bytes | None
    plugins: Hashable


class Settings:
    """Raises `ConfigError`, `PluginLoadError` or `StartupError`, as does `read`."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self.version = self.version_on_disk()
        self.registry = loader.load_plugins(options.plugin_dirs)
        self.configuration = self._read_configuration(self.registry)

    def follow(self, version: KubernetesVersion) -> config.Configuration:
        """From now on, over every reload."""
        self.configuration = self.configuration.following(version)
        return self.configuration

    def version_on_disk(self) -> Version:
        path, content = self._options.config, None
        with suppress(OSError):
            if path and path.is_file():  # not a pipe, which can be read only once
                content = path.read_bytes()
        return Version(content, loader.fingerprint(self._options.plugin_dirs))

    def read(self, *, import_again: bool) -> tuple[config.Configuration, loader.Registry]:
        """The files as they are now, but for the settings that cannot change while running."""
        registry = loader.load_plugins(self._options.plugin_dirs) if import_again else self.registry
        try:
            followed = self.configuration.kubernetes_version
            configuration = self._read_configuration(registry).following(followed)
        except BaseException:
            self.discard(registry)
            raise
        for name, spelling in _NEED_A_RESTART.items():
            running = getattr(self.configuration, name)
            if getattr(configuration, name) != running:
                log.warning("This setting takes effect only after a restart", setting=spelling)
                configuration = replace(configuration, **{name: running})
        return configuration, registry

    def discard(self, registry: loader.Registry) -> None:
        if registry is not self.registry:
            registry.unload()

    def _read_configuration(self, registry: loader.Registry) -> config.Configuration:
        configuration = config.load(self._options.config, registry.catalog)
        for missing in configuration.missing_files:
            if not (missing.is_kubeconfig and self._options.kubeconfig):
                raise StartupError(str(missing))
        if self._options.leader_elect is not None:
            fields = asdict(configuration.leader_election)
            fields["leader_elect"] = self._options.leader_elect
            try:
                election = config.LeaderElection(**fields)
            except config.ArgsError as error:
                raise StartupError(f"with --leader-elect, leaderElection.{error}") from None
            configuration = replace(configuration, leader_election=election)
        for warning in configuration.warnings:
            log.warning(warning)
        return configuration
