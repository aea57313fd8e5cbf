"""`pyscheduler snapshot`: save what scheduling depends on."""

import sys
from pathlib import Path

import click

from pyscheduler.cli import offline, options
from pyscheduler.kube import Credentials
from pyscheduler.loader import load_plugins
from pyscheduler.model.versions import OLDEST, KubernetesVersion
from pyscheduler.offline.manifests.inputs import newest_kubelet_version
from pyscheduler.offline.manifests.snapshot import (
    as_json,
    as_yaml,
    may_be_saved,
    scrub,
    scrub_operated,
    without_irrelevant,
)
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.setup import Setup


@click.command()
@options.kubeconfig_option
@options.context_option
@options.config_option
@options.plugin_dir_option
@options.kubernetes_version_option("the API server's")
@click.option(
    "-o",
    "--output",
    type=click.Choice(["json", "yaml"]),
    default="json",
    help="json, the default, is much faster to read back.",
)
def snapshot(
    kubeconfig: Path | None,
    context: str | None,
    config: Path | None,
    plugin_dirs: tuple[Path, ...],
    kubernetes_version: str | None,
    output: str,
) -> None:
    """Print the cluster's scheduling state as a Kubernetes List, for `simulate -f`.

    It only reads. Secrets, ConfigMaps, env values, commands and last-applied annotations are left
    out. With --config it also holds the kinds that those plugins watch.
    """
    offline.configure_logs(0)
    with offline.plain_errors():
        setup = Setup.load(config, load_plugins(plugin_dirs))
        credentials = Credentials(kubeconfig, context)
        version = offline.live_version(kubernetes_version, credentials)
        setup = setup.following(version)
        for each in setup.resources:
            if not may_be_saved(each):
                offline.warn(f"a plugin watches {each.plural}, which a snapshot never holds")
        resources = filter(may_be_saved, (*setup.resources, *kinds.OPTIONAL))
        objects = without_irrelevant(offline.read_live(credentials, resources))
    implied = KubernetesVersion.nearest(newest_kubelet_version(objects) or str(OLDEST))
    if implied != version:
        offline.warn(
            f"by its nodes, simulate will take this snapshot for Kubernetes {implied}; "
            f"give it --kubernetes-version {version}"
        )
    scrub(objects)
    scrub_operated(objects)
    sys.stdout.buffer.writelines(as_json(objects) if output == "json" else as_yaml(objects))
