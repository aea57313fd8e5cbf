"""`pyscheduler explain`: why a pod or a gang is pending, or why it got its nodes."""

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
from pyscheduler.offline.explain import Report, WorkloadReport, subject
from pyscheduler.offline.explain.gang_text import render_workload
from pyscheduler.offline.explain.named import kinds_called, resources_to_read
from pyscheduler.offline.explain.question import Question, Target
from pyscheduler.offline.explain.text import render
from pyscheduler.offline.manifests import skipped
from pyscheduler.offline.manifests.hints import config_hints
from pyscheduler.offline.manifests.reader import read_manifests
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.extenders import OfflineExtenders
from pyscheduler.offline.world.setup import Setup
from pyscheduler.telemetry import logs

_PIPED_WIDTH = 1000  # so that no line is wrapped


@click.command()
@click.argument("pod", metavar="[SUBJECT]", required=False)
@click.option("-n", "--namespace", metavar="NAME", help="By default, the context's.")
@click.option(
    "-f",
    "--filename",
    type=click.Path(path_type=Path, readable=False, allow_dash=True),
    metavar="FILE",
    help="A Pod, a Deployment or a job of any kind that is yet to be created; - is standard input.",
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
    """Say why a pod or a gang is pending, or why it got its nodes.

    SUBJECT is a pod: NAME, NAMESPACE/NAME or pod/NAME. For one answer for a whole gang it is
    job/NAME, podgroup/NAME, jobset/NAME, lws/NAME, pytorchjob/NAME, mpijob/NAME, raycluster/NAME
    or vcjob/NAME.

    It only reads the cluster, needs nothing installed there, and works for any scheduler's pod.
    """
    if not (pod or filename):
        raise click.UsageError("give a POD or job/NAME, or -f FILE for one that is not yet created")
    target = _target(pod, namespace) if pod else Target()
    configure_logs(0)
    try:
        with plain_errors(), closing(OfflineExtenders()) as extenders:
            setup = Setup.load(config, load_plugins(plugin_dirs))
            for warning in setup.configuration.warnings:
                warn(warning)
            namespace = namespace or default_namespace(kubeconfig, context)
            question = Question(setup, target, namespace, extenders, has_config=bool(config))
            of_subject = resources_to_read(kinds_called(target.kind))
            given = read_manifests(
                filter(None, [filename]), [*setup.readable, *of_subject], "", warn
            )
            new = question.choose(given) if filename else None
            credentials = Credentials(kubeconfig, context)
            question.setup = setup = setup.following(live_version(kubernetes_version, credentials))
            needless = kinds.WORKLOADS if new else kinds.WORKLOADS + kinds.ADMISSION
            wanted = [each for each in setup.resources if each not in needless]
            objects, forbidden = read_permitted(credentials, wanted if new else wanted + of_subject)
            configure_logs(0)
            if new:
                report = question.about_file(new, given, objects)
            else:
                report = question.about_cluster(objects, forbidden)
    except subject.NoSuchPod as error:
        raise click.ClickException(logs.printable(str(error))) from None
    report.notes += subject.unread_notes([each for each in forbidden if each in wanted])
    report.notes += skipped.version_notes(given, kinds.by_type(setup.resources))
    report.notes += config_hints(given, setup.resources, has_config=bool(config))
    _print(report, output)


def _target(text: str, namespace: str | None) -> Target:
    match text.split("/"):
        case [name] | ["pod" | "pods" | "po", name] if name:
            return Target(name)
        case [word, name] if name and kinds_called(word):
            return Target(name, word if namespace in (None, "", word) else None, word)
        case [stated, name] if stated and name:
            if namespace and namespace != stated:
                raise click.UsageError(
                    f"POD is in the namespace {stated!r}, but -n says {namespace!r}"
                )
            return Target(name, stated)
    raise click.UsageError(
        f"write POD as NAME, NAMESPACE/NAME or pod/NAME, or a gang as KIND/NAME, not {text!r}"
    )


def _print(report: Report, output: str) -> None:
    if output == "json":
        print_json(report)
        return
    console = Console()
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    blocks = render_workload(report) if isinstance(report, WorkloadReport) else render(report)
    for index, block in enumerate(blocks):
        if index:
            console.print()
        console.print(block)
