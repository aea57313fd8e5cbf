"""Puts the questions about one pod to the engine, and gathers the answers in a report."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from pyscheduler.engine import Diagnosis, Objection, ScoreTable
from pyscheduler.framework import Pod
from pyscheduler.framework.backend import ExtenderTransport
from pyscheduler.offline.explain.cluster_copy import ClusterCopy, is_staying
from pyscheduler.offline.explain.named import spellings_for
from pyscheduler.offline.explain.promises import Promises, starting_with
from pyscheduler.offline.explain.remedies import distance, smallest_change
from pyscheduler.offline.explain.report import Gate, Miss, Report, Rule, Score
from pyscheduler.offline.manifests.gang_annotations import asks_of
from pyscheduler.offline.world.memory_cluster import Manifest, MemoryCluster
from pyscheduler.offline.world.pods import key_of
from pyscheduler.offline.world.setup import Setup
from pyscheduler.offline.world.starts import with_start

_NEAREST_MISSES = 3


def explain_pod(
    setup: Setup,
    objects: Sequence[Manifest],
    pod: Manifest,
    extenders: ExtenderTransport | None = None,
) -> Report:
    """`pod` is as the API server stores it, and takes the place of one of its name in `objects`.

    Other pending pods stay pending: plugins see them, and they keep their nominations.
    """
    with closing(ClusterCopy(setup, extenders)) as copy:
        pending, others = _as_pending(pod), _without_extended_claim(objects, pod)
        # It keeps its position, which settles its place among pods of the same age.
        copy.load(pending if e["kind"] == "Pod" and key_of(e) == key_of(pod) else e for e in others)
        uid = copy.add_pending(pending)
        promises = Promises(copy)
        if not pod["spec"].get("nodeName"):
            promises.make()
        report = copy.ask(uid, partial(_report, copy.cluster, pod))
        report.victims = copy.take_victims()
        if report.result == "unschedulable" and not report.victims:
            _add_promises(report, promises, copy.ask(uid, _own_pods))
    report.kubernetes_version = str(setup.configuration.kubernetes_version)
    if report.result == "unschedulable" and report.victims:
        report.result = "preempts"
    return report


def _add_promises(report: Report, promises: Promises, own: Sequence[Pod]) -> None:
    report.expected_start = promises.start_of(own)
    report.message = with_start(report.message, report.expected_start)
    report.promised_room = promises.in_the_way_of(own[0], own)
    waiting = {pod.key for each in promises.made for pod in each.nodes}
    if report.change and waiting.intersection(report.change.remove):
        report.change = None  # the next in that line would be promised the room


async def _own_pods(diagnosis: Diagnosis) -> list[Pod]:
    return starting_with(diagnosis)


async def _report(cluster: MemoryCluster, stored: Manifest, diagnosis: Diagnosis) -> Report:
    report = Report(*key_of(stored), diagnosis.profile.name, len(diagnosis.node_names))
    if bound_to := stored["spec"].get("nodeName"):
        report.result, report.node = "bound", bound_to
    for pod in starting_with(diagnosis):  # or its own gang's room would count against it
        diagnosis.break_promise(pod)
    if report.node_count:
        await _judge_nodes(cluster, diagnosis, report)
    if not bound_to:
        await _attempt(diagnosis, report)
    report.notes += _notes(diagnosis, stored) + _gang_notes(diagnosis, stored)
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
    own_rules = await _rules_without_the_gang(diagnosis, report)  # before the attempt can evict
    result = await diagnosis.attempt()
    report.node, report.message = result.nodes.get(diagnosis.pod), report.message or result.message
    is_preempting = result.kind == "unschedulable" and report.node
    report.result = "preempts" if is_preempting else result.kind
    if result.gang_refusal:  # which keeps the pod off the nodes that it would fit by itself too
        everywhere: dict[str, list[str]] = {name: [] for name in diagnosis.node_names}
        report.rules = [Rule(*result.gang_refusal, everywhere), *own_rules]
        report.scores = []


async def _rules_without_the_gang(diagnosis: Diagnosis, report: Report) -> list[Rule]:
    """A gang that waits has been tried in every rack, so none is ruled out for not being the best.

    Coscheduling picks the best for a member that fits somewhere, but not in a what-if.
    """
    gang = diagnosis.gang()
    if not (gang and gang.starts_together and report.rules and report.scores):
        return report.rules
    with diagnosis.supposing():
        return rules_of(nearest_first(await diagnosis.objections()))


async def _judge_nodes(cluster: MemoryCluster, diagnosis: Diagnosis, report: Report) -> None:
    found = await diagnosis.objections()
    nearest = nearest_first(found)
    report.rules = rules_of(nearest)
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


def nearest_first(found: dict[str, list[Objection]]) -> dict[str, list[Objection]]:
    return dict(sorted(found.items(), key=lambda item: (distance(item[1]), item[0])))


def rules_of(nearest: dict[str, list[Objection]]) -> list[Rule]:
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
    notes = profile_notes(diagnosis)
    if not is_staying(stored):
        notes.append("The pod is being deleted, so no scheduler will place it.")
    if nominated := diagnosis.pod.status.nominated_node_name:
        notes.append(f"The pod is nominated to {nominated}, which is tried first.")
    return notes + extender_notes(diagnosis)


def _gang_notes(diagnosis: Diagnosis, stored: Manifest) -> list[str]:
    if not diagnosis.profile.places_gangs and (asks := asks_of(stored)):
        return [
            f'The profile "{diagnosis.profile.name}" does not enable Coscheduling, so it ignores '
            f"{' and '.join(asks)}. If the pod's scheduler enables it, pass its --config."
        ]
    gang = diagnosis.gang()
    if not gang or gang.needed <= 1:
        return []
    note = f'The pod is one of the gang "{gang.name}".'
    if whole := next(spellings_for(stored), None):
        note += f" To ask about the whole gang, explain {whole} in its place."
    return [note]


def profile_notes(diagnosis: Diagnosis, subject: str = "The pod") -> list[str]:
    named, profile = diagnosis.pod.spec.scheduler_name, diagnosis.profile.name
    return [] if named == profile else [other_scheduler_note(subject, named, profile)]


def other_scheduler_note(subject: str, named: str, profile: str) -> str:
    return (
        f'{subject} names the scheduler "{named}", which this configuration '
        f'does not have. These are the answers of the profile "{profile}".'
    )


def extender_notes(diagnosis: Diagnosis) -> list[str]:
    return [
        f"The extender {extender['urlPrefix']} failed, and is ignorable, so it had no say."
        for extender in diagnosis.extenders()
        if extender["ignorable"] and extender["healthy"] is False
    ]
