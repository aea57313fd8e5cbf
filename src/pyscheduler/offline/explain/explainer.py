"""Puts the questions to the engine, and gathers the answers in a report."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from functools import partial

import numpy as np

from pyscheduler.engine import Diagnosis, Objection, ScoreTable
from pyscheduler.framework.backend import ExtenderTransport
from pyscheduler.offline.explain.remedies import distance, smallest_change
from pyscheduler.offline.explain.report import Gate, Miss, Report, Rule, Score, Victim
from pyscheduler.offline.world.devices import DeviceClaims
from pyscheduler.offline.world.memory_cluster import Manifest, MemoryCluster
from pyscheduler.offline.world.pods import key_of
from pyscheduler.offline.world.scheduler import OfflineScheduler
from pyscheduler.offline.world.setup import Setup

_NEAREST_MISSES = 3
_TICK = 0.005


def explain_pod(
    setup: Setup,
    objects: Sequence[Manifest],
    pod: Manifest,
    extenders: ExtenderTransport | None = None,
) -> Report:
    """`pod` is as the API server stores it, and takes the place of one of its name in `objects`.

    Other pending pods stay pending: plugins see them, and they keep their nominations.
    """
    standby = OfflineScheduler(
        setup.configuration, setup.plugins, extenders=extenders, standby=True
    )
    with closing(standby) as offline:
        uid = _load(offline, _without_extended_claim(objects, pod), _as_pending(pod))
        victims: list[Victim] = []
        offline.cluster.listeners.append(partial(_note_victim, victims))
        answer = offline.loop.create_task(
            offline.scheduler.diagnose(uid, partial(_report, offline.cluster, pod))
        )
        offline.run_for(0)
        while not answer.done():  # at the real pace, since a hook may be waiting for the network
            time.sleep(_TICK)
            offline.run_for(_TICK)
    report = answer.result()
    report.kubernetes_version = str(setup.configuration.kubernetes_version)
    report.victims = victims
    if report.result == "unschedulable" and victims:
        report.result = "preempts"
    return report


def _load(offline: OfflineScheduler, objects: Iterable[Manifest], pod: Manifest) -> str:
    """Returns the pod's UID."""
    offline.loop.epoch = datetime.now(UTC)
    cluster = offline.cluster
    cluster.graceful_deletion = True
    for each in objects:
        if each["kind"] != "Pod" or key_of(each) != key_of(pod):
            cluster.put(each)
    uid: str = cluster.put(pod)["metadata"]["uid"]
    DeviceClaims(cluster).generate(key_of(pod))
    offline.run_for(0)
    return uid


async def _report(cluster: MemoryCluster, stored: Manifest, diagnosis: Diagnosis) -> Report:
    report = Report(*key_of(stored), diagnosis.profile.name, len(diagnosis.node_names))
    if bound_to := stored["spec"].get("nodeName"):
        report.result, report.node = "bound", bound_to
    if report.node_count:
        await _judge_nodes(cluster, diagnosis, report)
    if not bound_to:
        await _attempt(diagnosis, report)
    report.notes += _notes(diagnosis, stored)
    return report


def _as_pending(pod: Manifest) -> Manifest:
    status = pod.get("status", {})
    claims = {k: v for k, v in status.items() if k == "resourceClaimStatuses"}
    return pod | {
        "metadata": {k: v for k, v in pod["metadata"].items() if k != "deletionTimestamp"},
        "spec": {k: v for k, v in pod["spec"].items() if k != "nodeName"},
        "status": claims if pod["spec"].get("nodeName") else status,
    }


def _without_extended_claim(objects: Iterable[Manifest], pod: Manifest) -> Iterator[Manifest]:
    """A bound pod that is taken for pending gets a new one, and its devices are free for that."""
    status = pod.get("status", {}).get("extendedResourceClaimStatus", {})
    key = key_of(pod)[0], pod["spec"].get("nodeName") and status.get("resourceClaimName")
    return (each for each in objects if (each["kind"], key_of(each)) != ("ResourceClaim", key))


async def _attempt(diagnosis: Diagnosis, report: Report) -> None:
    if gate := diagnosis.gate():
        report.gate = Gate(gate.plugin, gate.message)
    result = await diagnosis.attempt()
    is_preempting = result.kind == "unschedulable" and result.node
    report.result = "preempts" if is_preempting else result.kind
    report.node, report.message = result.node, report.message or result.message
    if result.gang_refusal:  # which keeps the pod off the nodes that it would fit by itself too
        everywhere: dict[str, list[str]] = {name: [] for name in diagnosis.node_names}
        report.rules.insert(0, Rule(*result.gang_refusal, everywhere))
        report.scores = []


def _note_victim(victims: list[Victim], old: Manifest | None, new: Manifest | None) -> None:
    if old and old["kind"] == "Pod" and _is_staying(old) and not _is_staying(new):
        node, priority = old["spec"].get("nodeName", ""), old["spec"].get("priority", 0)
        victims.append(Victim("/".join(key_of(old)), node, priority))


def _is_staying(pod: Manifest | None) -> bool:
    return pod is not None and not pod["metadata"].get("deletionTimestamp")


async def _judge_nodes(cluster: MemoryCluster, diagnosis: Diagnosis, report: Report) -> None:
    found = await diagnosis.objections()
    nearest = dict(sorted(found.items(), key=lambda item: (distance(item[1]), item[0])))
    report.rules = _rules(nearest)
    misses = [report.node] if report.result == "bound" and report.node in found else []
    if len(found) < report.node_count:
        table = await diagnosis.scores()
        if isinstance(table, str):
            report.message = table
        else:
            report.scores = _ranked(table)
    elif report.result != "bound":
        misses = list(nearest)[:_NEAREST_MISSES]
        report.change = await smallest_change(cluster, diagnosis, nearest)
    report.nearest_misses = [Miss(name, _texts(found[name])) for name in misses]


def _rules(nearest: dict[str, list[Objection]]) -> list[Rule]:
    rules: dict[tuple[str, str], Rule] = {}
    for name, against in nearest.items():
        for plugin, reason, findings in against:
            rule = rules.setdefault((plugin, reason), Rule(plugin, reason, {}))
            rule.nodes[name] = [finding.text for finding in findings]
    return sorted(rules.values(), key=lambda rule: -len(rule.nodes))


def _texts(against: list[Objection]) -> list[str]:
    return [t for each in against for t in [f.text for f in each.findings] or [each.reason]]


def _ranked(table: ScoreTable) -> list[Score]:
    totals = table.totals()
    ranks = np.searchsorted(np.sort(-totals), -totals) + 1
    scores = [
        Score(node.name, int(ranks[at]), int(totals[at]), table.at(at))
        for at, node in enumerate(table.nodes)
    ]
    return sorted(scores, key=lambda score: (score.rank, score.node))


def _notes(diagnosis: Diagnosis, stored: Manifest) -> list[str]:
    notes = []
    pod, profile = diagnosis.pod, diagnosis.profile
    if pod.spec.scheduler_name != profile.name:
        notes.append(
            f'The pod names the scheduler "{pod.spec.scheduler_name}", which this configuration '
            f'does not have. These are the answers of the profile "{profile.name}".'
        )
    if not _is_staying(stored):
        notes.append("The pod is being deleted, so no scheduler will place it.")
    if nominated := pod.status.nominated_node_name:
        notes.append(f"The pod is nominated to {nominated}, which is tried first.")
    notes += [
        f"The extender {extender['urlPrefix']} failed, and is ignorable, so it had no say."
        for extender in diagnosis.extenders()
        if extender["ignorable"] and extender["healthy"] is False
    ]
    return notes
