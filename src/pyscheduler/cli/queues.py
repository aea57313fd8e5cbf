"""`pyscheduler queues`: what each queue has, what it is owed, and who waits in it."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import click

from pyscheduler.cli import offline, options
from pyscheduler.framework import PODS, Resource
from pyscheduler.kube import Credentials
from pyscheduler.kube.auth.kubeconfig import default_namespace
from pyscheduler.loader import Registry, load_plugins
from pyscheduler.offline.manifests.inputs import Inputs, newest_kubelet_version
from pyscheduler.offline.manifests.live_state import is_any_served
from pyscheduler.offline.manifests.reader import read_manifests
from pyscheduler.offline.queues.applied import as_applied
from pyscheduler.offline.queues.assumed import assumed_profiles, assumed_setup
from pyscheduler.offline.queues.counted import count_by_assumption, count_queues
from pyscheduler.offline.queues.overview import Overview, QueuesError, check_resource, subtree
from pyscheduler.offline.queues.published import published_queues
from pyscheduler.offline.queues.text import render
from pyscheduler.offline.simulate.clock import just_after
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.queues import sharing_profiles
from pyscheduler.offline.world.setup import Setup
from pyscheduler.offline.world.virtual_time import EPOCH
from pyscheduler.plugins.fair_share.objects import QUEUE_RESOURCES, QUEUES


@click.command()
@click.argument("queue", required=False)
@options.files_option
@options.kubeconfig_option
@options.context_option
@click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    help="List only the jobs of this namespace. With -f, objects that name none are put in it.",
)
@click.option(
    "--resource",
    metavar="NAME",
    default="",
    help="Such as cpu. By default each queue is shown by a device if it has one, then by a "
    "resource that is scarce, then by one that its Queue names.",
)
@click.option(
    "--config",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="The scheduler's configuration. By default, one like the shipped profile pyscheduler-gpu.",
)
@options.plugin_dir_option
@options.kubernetes_version_option("the API server's, or with -f the newest kubelet's")
@options.output_option
def queues(**flags: Any) -> None:
    """Show the tree of queues, each one's use of its share, and its jobs.

    With QUEUE, show only that queue and those below it. It reads the cluster, or with -f only the
    files, and places, evicts and writes nothing.
    """
    if flags["files"] and (flags["kubeconfig"] or flags["context"]):
        raise click.UsageError("--kubeconfig and --context do not go with -f")
    offline.configure_logs(0)
    with offline.plain_errors():
        registry = load_plugins(flags["plugin_dirs"])
        setup = _setup(flags["config"], registry)
        overview = (_of_files if flags["files"] else _of_cluster)(flags, setup, registry)
        if flags["resource"]:
            check_resource(overview.queues, flags["resource"])
        if flags["queue"]:
            overview.queues = subtree(overview.queues, flags["queue"])
    if flags["output"] == "json":
        offline.print_json(overview)
    else:
        now = None if flags["files"] else datetime.now(UTC)
        offline.print_blocks(partial(render, overview, flags["resource"], now))


def _setup(path: Path | None, registry: Registry) -> Setup:
    if path is None:
        return assumed_setup(registry)
    setup = Setup.load(path, registry)
    for warning in setup.configuration.warnings:
        offline.warn(warning)
    if not sharing_profiles(setup.configuration):
        raise QueuesError(f"no profile of {path} enables FairShare")
    return setup


def _of_files(flags: dict[str, Any], setup: Setup, registry: Registry) -> Overview:
    namespace = flags["namespace"] or "default"
    manifests = read_manifests(flags["files"], setup.readable, namespace, offline.warn)
    if not manifests:
        raise QueuesError("the input holds no objects")
    stated = flags["kubernetes_version"] or newest_kubelet_version(manifests)
    setup = setup.following(options.version_to_follow(stated))
    inputs = Inputs.of(manifests, setup.resources, namespace)
    now = just_after([*inputs.objects, *inputs.pods], EPOCH)
    overview = _counted(flags, setup, registry, as_applied(inputs), now)
    overview.notes += inputs.notes
    return overview


def _of_cluster(flags: dict[str, Any], setup: Setup, registry: Registry) -> Overview:
    credentials = Credentials(flags["kubeconfig"], flags["context"])
    own_queues = _read_queues(credentials)
    setup = setup.following(offline.live_version(flags["kubernetes_version"], credentials))
    try:
        objects = offline.read_live(credentials, setup.watched)
    except offline.MayNotReadCluster:
        return _published(flags, setup, credentials, own_queues)
    offline.configure_logs(0)
    return _counted(flags, setup, registry, objects)


def _read_queues(credentials: Credentials) -> list[Manifest]:
    found, forbidden = offline.read_permitted(credentials, [QUEUES])
    if forbidden:
        raise QueuesError(
            f"you may not list {QUEUES.plural}.{QUEUES.group}; they are in no namespace, "
            "so that takes a ClusterRoleBinding"
        )
    if not found and not is_any_served(credentials, QUEUE_RESOURCES):
        raise QueuesError(
            f"the cluster has no kind Queue; install the CRD {QUEUES.plural}.{QUEUES.group}"
        )
    return found


def _counted(
    flags: dict[str, Any],
    setup: Setup,
    registry: Registry,
    objects: Sequence[Manifest],
    now: datetime | None = None,
) -> Overview:
    if flags["config"]:
        overview = count_queues(setup, objects, now)
    else:
        overview = count_by_assumption(
            registry, setup.configuration.kubernetes_version, objects, now
        )
    if namespace := flags["namespace"]:
        for each in overview.queues:
            each.jobs = [job for job in each.jobs if job.namespace == namespace]
        overview.notes.append(f'Only the jobs of the namespace "{namespace}" are listed.')
    return overview


def _published(
    flags: dict[str, Any], setup: Setup, credentials: Credentials, own_queues: list[Manifest]
) -> Overview:
    namespace = flags["namespace"] or default_namespace(flags["kubeconfig"], flags["context"])
    try:
        in_namespace: Resource[Any] = PODS.narrowed(namespace, "", None)
    except ValueError:
        raise QueuesError(f'"{namespace}" cannot be the name of a namespace') from None
    pods, forbidden = offline.read_permitted(credentials, [in_namespace])
    jobs = f'the jobs are only those of the namespace "{namespace}"'
    if forbidden:
        jobs = f'no jobs are shown, as you may not list pods in "{namespace}" either; try -n'
    note = (
        f"You may not list all nodes and pods, so the numbers are the Queues' status, and {jobs}."
    )
    sharing = sharing_profiles(setup.configuration) if flags["config"] else assumed_profiles(pods)
    overview = published_queues(own_queues, pods, sharing)
    overview.notes.append(note)
    return overview
