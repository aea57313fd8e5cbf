"""Has FairShare count the queues itself, on a copy of the whole cluster."""

import json
from collections.abc import Iterable, Sequence
from contextlib import closing

from pyscheduler import config
from pyscheduler.framework import KubernetesVersion, Pod
from pyscheduler.loader import Registry
from pyscheduler.offline.explain.cluster_copy import ClusterCopy, is_staying
from pyscheduler.offline.manifests.skipped import note
from pyscheduler.offline.queues.standing import IN_NO_LINE, NO_QUEUES, Standing
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.queues import is_queue, sharing_profiles
from pyscheduler.offline.world.setup import Setup
from pyscheduler.plugins.fair_share import FairShare
from pyscheduler.plugins.fair_share.naming import named_queue
from pyscheduler.plugins.fair_share.objects import CHARGED_TO

SHIPPED_PROFILE = "pyscheduler-gpu"
_DEFAULT_SCHEDULER = "default-scheduler"
_STRAY = "These pods name a queue but count in none, as their scheduler lacks FairShare"


def assumed_setup(registry: Registry, objects: Iterable[Manifest] = ()) -> Setup:
    """In place of a configuration: the shipped profile, and its like for the pods in queues."""
    names = {SHIPPED_PROFILE}
    for pod in _pods(objects):
        # A stray label must not put all of kube-scheduler's pods into the queue `default`.
        is_named = pod.spec.scheduler_name != _DEFAULT_SCHEDULER and named_queue(pod)
        if is_named or CHARGED_TO in pod.metadata.annotations:
            names.add(pod.spec.scheduler_name)
    plugins = {
        "enabled": [{"name": "Coscheduling"}, {"name": FairShare.name}],
        "disabled": [{"name": "PrioritySort"}],
    }
    profile = {
        "plugins": {"multiPoint": plugins},
        "pluginConfig": [{"name": "Coscheduling", "args": {"inferGangs": True}}],
    }
    file = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"schedulerName": name, **profile} for name in sorted(names)],
    }
    name = "the assumed configuration"
    return Setup(name, config.parse(json.dumps(file), name, registry.catalog), registry.classes)


def count_by_assumption(
    registry: Registry, version: KubernetesVersion, objects: Sequence[Manifest]
) -> Standing:
    setup = assumed_setup(registry, objects).following(version)
    standing = count_queues(setup, objects)
    if len(profiles := sharing_profiles(setup.configuration)) > 1:
        standing.notes.append(f"With no --config, this counts the pods of {', '.join(profiles)}.")
    if any("pastUse" in each.get("status", ()) for each in filter(is_queue, objects)):
        standing.notes.append("With no --config, these shares leave out the queues' past use.")
    return standing


def count_queues(setup: Setup, objects: Sequence[Manifest]) -> Standing:
    """A profile of the setup must enable FairShare."""
    profiles, refused, strays = sharing_profiles(setup.configuration), [], []
    with closing(ClusterCopy(setup)) as copy:
        assert copy.fair_share is not None
        copy.load(objects)
        for each in objects:
            if each["kind"] == "Pod" and each["spec"].get("resourceClaims"):
                copy.with_claims(each)
        copy.catch_up()
        queues = copy.fair_share.report()
        for pod in _pods(filter(_is_active, objects)):
            if pod.spec.scheduler_name in profiles:
                if not (pod.spec.node_name or copy.fair_share.queue_name_of(pod)):
                    refused.append(pod.key)
            elif named_queue(pod) and CHARGED_TO not in pod.annotations:
                strays.append(pod.key)
    notes = [] if any(map(is_queue, objects)) else [NO_QUEUES]
    return Standing(queues, notes + note(IN_NO_LINE, refused) + note(_STRAY, strays))


def _is_active(manifest: Manifest) -> bool:
    return is_staying(manifest) and not kinds.has_succeeded(manifest)


def _pods(objects: Iterable[Manifest]) -> Iterable[Pod]:
    return (Pod.from_dict(each) for each in objects if each["kind"] == "Pod")
