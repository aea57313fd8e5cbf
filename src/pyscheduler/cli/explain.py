"""`pyscheduler explain`: why a pod is pending, or why it got its node."""

from contextlib import closing
from pathlib import Path

import click
from rich.console import Console

from pyscheduler.cli import options
from pyscheduler.cli.offline import (
    configure_logs,
    live_version,
    plain_errors,
    print_json,
    read_permitted,
    warn,
)
from pyscheduler.kube import Credentials
from pyscheduler.kube.auth.kubeconfig import default_namespace
from pyscheduler.loader import load_plugins
from pyscheduler.offline.explain import Report, explain_pod, subject
from pyscheduler.offline.explain.text import render
from pyscheduler.offline.manifests import skipped
from pyscheduler.offline.manifests.hints import config_hints
from pyscheduler.offline.manifests.reader import read_manifests
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.defaults import PodDefaults
from pyscheduler.offline.world.extenders import OfflineExtenders
from pyscheduler.offline.world.setup import Setup
from pyscheduler.telemetry import logs

_PIPED_WIDTH = 1000  # so that no line is wrapped


@click.command()
@click.argument("pod", required=False)
@click.option("-n", "--namespace", metavar="NAME", help="By default, the context's.")
@click.option(
    "-f",
    "--filename",
    type=click.Path(path_type=Path, readable=False, allow_dash=True),
    metavar="FILE",
    help="A Pod, Deployment, ReplicaSet, Job or CronJob yet to be created; - is standard input.",
)
@options.kubeconfig_option
@options.context_option
@options.config_option
@options.plugin_dir_option
@options.kubernetes_version_option("the API server's")
@options.output_option
def explain(
    pod: str | None,
    namespace: str | None,
    filename: Path | None,
    kubeconfig: Path | None,
    context: str | None,
    config: Path | None,
    plugin_dirs: tuple[Path, ...],
    kubernetes_version: str | None,
    output: str,
) -> None:
    """Say why POD is pending, or why it got its node.

    POD is NAME, NAMESPACE/NAME or pod/NAME.

    It only reads the cluster, needs nothing installed there, and works for any scheduler's pod.
    """
    if not (pod or filename):
        raise click.UsageError("give a POD, or -f FILE for one that is not yet created")
    stated, name = _split(pod, namespace) if pod else (None, None)
    configure_logs(0)
    try:
        with plain_errors(), closing(OfflineExtenders()) as extenders:
            setup = Setup.load(config, load_plugins(plugin_dirs))
            for warning in setup.configuration.warnings:
                warn(warning)
            namespace = stated or namespace or default_namespace(kubeconfig, context)
            given = read_manifests(filter(None, [filename]), setup.readable, namespace, warn)
            new = subject.pod_among(given, stated, name) if filename else None
            credentials = Credentials(kubeconfig, context)
            setup = setup.following(live_version(kubernetes_version, credentials))
            needless = kinds.WORKLOADS if new else kinds.WORKLOADS + kinds.ADMISSION
            wanted = [each for each in setup.resources if each not in needless]
            objects, forbidden = read_permitted(credentials, wanted)
            configure_logs(0)
            if new:
                known = kinds.by_type(setup.resources).keys() - {("v1", "Pod")}
                objects += [each for each in given if kinds.type_of(each) in known]
                objects = list(map(PodDefaults(objects).with_priority, objects))
                stored = subject.as_created(new, objects)
            else:
                stored = subject.existing_pod(objects, namespace, name or "", bool(stated))
            report = explain_pod(setup, objects, stored, extenders)
    except subject.NoSuchPod as error:
        raise click.ClickException(logs.printable(str(error))) from None
    report.notes[:0] = subject.disagreement_notes(stored, report, has_config=bool(config))
    report.notes += subject.unread_notes(forbidden)
    report.notes += skipped.version_notes(given, kinds.by_type(setup.resources))
    report.notes += config_hints(given, setup.resources, has_config=bool(config))
    _print(report, output)


def _split(pod: str, namespace: str | None) -> tuple[str | None, str]:
    """The namespace that POD itself states, if any, and the name."""
    match pod.split("/"):
        case [name] | ["pod" | "pods" | "po", name] if name:
            return None, name
        case [stated, name] if stated and name:
            if namespace and namespace != stated:
                raise click.UsageError(
                    f"POD is in the namespace {stated!r}, but -n says {namespace!r}"
                )
            return stated, name
    raise click.UsageError(f"write POD as NAME, NAMESPACE/NAME or pod/NAME, not {pod!r}")


def _print(report: Report, output: str) -> None:
    if output == "json":
        print_json(report)
        return
    console = Console()
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    for index, block in enumerate(render(report)):
        if index:
            console.print()
        console.print(block)
