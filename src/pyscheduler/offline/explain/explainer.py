"""Puts the questions to the engine, and gathers the answers in a report."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from pyscheduler.engine.cycle import scheduling_cycle
from pyscheduler.engine.extenders.nodes import prioritize
from pyscheduler.engine.plan.attempt import Attempt, Failure
from pyscheduler.engine.profile.algorithm import find_feasible
from pyscheduler.engine.profile.hooks import PluginError
from pyscheduler.engine.profile.scoring import run_scorers
from pyscheduler.framework import CycleState
from pyscheduler.framework.backend import ExtenderTransport
from pyscheduler.offline.explain.remedies import distance, smallest_change
from pyscheduler.offline.explain.report import Gate, Miss, Report, Rule, Score, Victim
from pyscheduler.offline.explain.rules import Objection, objections
from pyscheduler.offline.explain.sandbox import Sandbox
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import key_of
from pyscheduler.offline.world.setup import Setup
from pyscheduler.queue import QueuedPod

_NEAREST_MISSES = 3


def explain_pod(
    setup: Setup,
    objects: Sequence[Manifest],
    pod: Manifest,
    extenders: ExtenderTransport | None = None,
) -> Report:
    """`pod` is as the API server stores it, and takes the place of one of its name in `objects`."""
    pending = _as_pending(pod)
    with closing(Sandbox(setup, objects, pending, extenders)) as sandbox:
        report = Report(*key_of(pod), sandbox.profile.name, len(sandbox.runtime.cache.nodes))
        if bound_to := pod["spec"].get("nodeName"):
            report.result, report.node = "bound", bound_to
            _diagnose(sandbox, report)
        else:
            _attempt(sandbox, report)
        report.notes += _notes(sandbox, pod)
    if not bound_to:
        # Afresh, since an attempt evicts pods and leaves its mark on plugins.
        with closing(Sandbox(setup, objects, pending, extenders)) as sandbox:
            _diagnose(sandbox, report)
    return report


def _as_pending(pod: Manifest) -> Manifest:
    status = pod.get("status", {})
    claims = {k: v for k, v in status.items() if k == "resourceClaimStatuses"}
    return pod | {
        "metadata": {k: v for k, v in pod["metadata"].items() if k != "deletionTimestamp"},
        "spec": {k: v for k, v in pod["spec"].items() if k != "nodeName"},
        "status": claims if pod["spec"].get("nodeName") else status,
    }


def _attempt(sandbox: Sandbox, report: Report) -> None:
    """One whole scheduling cycle, with PostFilter or with Reserve and Permit."""
    pod, profile, runtime = sandbox.pod, sandbox.profile, sandbox.runtime
    if gate := profile.gate(pod):
        report.gate = Gate(gate.plugin, gate.message)

    def note_victim(old: Manifest | None, new: Manifest | None) -> None:
        if old and old["kind"] == "Pod" and _is_staying(old) and not _is_staying(new):
            node, priority = old["spec"].get("nodeName", ""), old["spec"].get("priority", 0)
            report.victims.append(Victim("/".join(key_of(old)), node, priority))

    async def cycle() -> None:
        attempt = Attempt(
            QueuedPod(pod, profile, runtime.backend.clock.monotonic(), 0), pod, profile
        )
        if failure := await scheduling_cycle(attempt, ()):
            report.result = "error" if failure.is_error else "unschedulable"
            report.message, report.node = failure.message, failure.nomination or None
        elif waiting := runtime.waiting.get(pod.uid):
            report.result, report.node = "waits", attempt.node_name
            report.message = f"It would wait at Permit for {', '.join(waiting.pending_plugins)}."
        else:
            report.result, report.node = "fits", attempt.node_name
        runtime.stop_waiting(pod.uid)
        await attempt.fail(Failure("only explained", reported=False))  # runs Unreserve

    sandbox.cluster.listeners.append(note_victim)
    sandbox.run(cycle())
    if report.result == "unschedulable" and (report.node or report.victims):
        report.result = "preempts"


def _is_staying(pod: Manifest | None) -> bool:
    return pod is not None and not pod["metadata"].get("deletionTimestamp")


def _diagnose(sandbox: Sandbox, report: Report) -> None:
    if not report.node_count:
        return
    found = sandbox.run(objections(sandbox.profile, sandbox.pod, sandbox.runtime.cache.nodes))
    nearest = dict(sorted(found.items(), key=lambda item: (distance(item[1]), item[0])))
    report.rules = _rules(nearest)
    misses = [report.node] if report.result == "bound" and report.node in found else []
    if len(found) < report.node_count:
        try:
            report.scores = sandbox.run(_scores(sandbox))
        except PluginError as error:
            report.message = str(error)
    elif report.result != "bound":
        misses = list(nearest)[:_NEAREST_MISSES]
        report.change = smallest_change(sandbox, nearest)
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


async def _scores(sandbox: Sandbox) -> list[Score]:
    """Of every node that fits, the best first."""
    profile, pod, state = sandbox.profile, sandbox.pod, CycleState()
    verdicts = await find_feasible(profile, state, pod, stop_early=False)
    nodes = verdicts.nodes.subset(verdicts.passed)
    if not len(nodes):
        return []
    table = await run_scorers(profile, state, pod, nodes)
    table.by_plugin.update(await prioritize(profile.extenders, pod, nodes))
    totals = table.totals()
    ranks = np.searchsorted(np.sort(-totals), -totals) + 1
    scores = [
        Score(node.name, int(ranks[at]), int(totals[at]), table.at(at))
        for at, node in enumerate(nodes)
    ]
    return sorted(scores, key=lambda score: (score.rank, score.node))


def _notes(sandbox: Sandbox, stored: Manifest) -> list[str]:
    notes = []
    pod, profile = sandbox.pod, sandbox.profile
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
        f"The extender {extender.name} failed, and is ignorable, so it had no say."
        for extender in profile.extenders
        if extender.spec.ignorable and extender.status()["healthy"] is False
    ]
    return notes
