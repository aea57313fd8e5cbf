"""`pyscheduler validate`: check a configuration file and show what it comes to."""

import sys
from pathlib import Path

import click

from pyscheduler.cli.options import kubernetes_version_option, plugin_dir_option, version_to_follow
from pyscheduler.config import POINTS, ConfigError, Configuration, Profile, load, parse
from pyscheduler.config.document import Limits
from pyscheduler.loader import PluginLoadError, load_plugins
from pyscheduler.model.versions import OLDEST
from pyscheduler.telemetry.logs import printable


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False, allow_dash=True))
@plugin_dir_option
@kubernetes_version_option(str(OLDEST))
def validate(file: Path, plugin_dirs: tuple[Path, ...], kubernetes_version: str | None) -> None:
    """Check a configuration FILE and print each profile's plugins.

    FILE is a KubeSchedulerConfiguration or a ConfigMap that holds one; - is standard input.
    No cluster is needed.
    """
    try:
        registry = load_plugins(plugin_dirs)
        plugins = registry.catalog
        if str(file) == "-":
            configuration = parse(sys.stdin.buffer.read(Limits().size + 1), "<stdin>", plugins)
        else:
            configuration = load(file, plugins)
        configuration = configuration.following(version_to_follow(kubernetes_version))
    except (ConfigError, PluginLoadError) as error:
        click.echo(str(error), err=True)
        sys.exit(1)
    for warning in (*configuration.warnings, *configuration.missing_files):
        click.echo(f"warning: {warning}", err=True)
    enabled = {
        name
        for profile in configuration.profiles
        for names in profile.plugins.values()
        for name in names
    }
    for name in (plugin.name for plugin in registry.from_folders if plugin.name not in enabled):
        click.echo(printable(f"warning: {name} is loaded, but no profile enables it"), err=True)
    for line in _summary(configuration):
        click.echo(printable(line))


def _summary(configuration: Configuration) -> list[str]:
    lines = []
    for profile in configuration.profiles:
        lines += [f"Profile {profile.scheduler_name}", *_plugin_lines(profile), ""]
    for extender in configuration.redacted()["extenders"]:
        verbs = [v for v in ("filter", "prioritize", "preempt", "bind") if extender[f"{v}Verb"]]
        lines += [f"Extender {extender['urlPrefix']}: {', '.join(verbs) or 'never called'}", ""]
    followed = f"This follows Kubernetes {configuration.kubernetes_version}."
    return [*lines, followed, "The configuration is valid."]


def _plugin_lines(profile: Profile) -> list[str]:
    lines = []
    for point in POINTS:
        names = [
            f"{name} (weight {profile.weights[name]})" if point == "score" else name
            for name in profile.plugins[point]
        ]
        lines.append(f"  {point:<12}{', '.join(names) or '-'}")
    if profile.not_for_gangs:
        lines.append(f"  Not asked for gangs at postFilter: {', '.join(profile.not_for_gangs)}")
    return lines
