"""One answer for each gang of a workload, and one for its pods that are in none.

The gangs are tried in turn, and each keeps its nodes, so no room is promised twice.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import msgspec

from pyscheduler.engine import Diagnosis, Membership, Result
from pyscheduler.framework import Pod
from pyscheduler.framework.backend import ExtenderTransport
from pyscheduler.offline.explain.cluster_copy import ClusterCopy
from pyscheduler.offline.explain.explainer import (
    extender_notes,
    nearest_first,
    profile_notes,
    rules_of,
)
from pyscheduler.offline.explain.idle import why_no_pods
from pyscheduler.offline.explain.named import Subject
from pyscheduler.offline.explain.promises import Promises, starting_with
from pyscheduler.offline.explain.report import GangReport, Gate, Rule, Waiting, WorkloadReport
from pyscheduler.offline.explain.report import Result as Outcome
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.setup import Setup
from pyscheduler.offline.world.starts import with_start
from pyscheduler.plugins.fair_share.wording import place_in, place_words
from pyscheduler.telemetry import logs

_KINDS_JUDGED = 8
_WORST_FIRST = ("error", "unschedulable", "preempts", "waits", "fits", "bound")

LaterPods = Callable[[Mapping[Pod, str]], Sequence[Manifest]]
"""Given pods with their nodes, the pods and other objects that are made once those run."""


def explain_workload(
    setup: Setup,
    objects: Sequence[Manifest],
    subject: Subject,
    extenders: ExtenderTransport | None = None,
    later: LaterPods | None = None,
) -> WorkloadReport:
    """The subject's pods are among `objects`, as the API server stores them."""
    version = str(setup.configuration.kubernetes_version)
    node_count = sum(each["kind"] == "Node" for each in objects)
    first_profile = setup.configuration.profiles[0].scheduler_name
    report = WorkloadReport(
        subject.namespace, subject.name, first_profile, node_count, version, kind=subject.title
    )
    if not subject.pods:
        report.result, report.message = "empty", why_no_pods(subject, objects)
        return report
    with closing(ClusterCopy(setup, extenders)) as copy:
        copy.load(objects)
        _Inquiry(copy, report).run(subject.pods, later)
    worst = min(report.gangs, key=lambda gang: _WORST_FIRST.index(gang.result))
    report.result, report.gate = worst.result, worst.gate
    report.message = worst.message or next((each.message for each in worst.waiting), "")
    report.rules = next((each.rules for each in worst.waiting if each.rules), [])
    report.victims = [victim for gang in report.gangs for victim in gang.victims]
    starts = (gang.expected_start for gang in report.gangs)
    report.expected_start = min(filter(None, starts), default=None)
    report.promised_room = next(filter(None, (gang.promised_room for gang in report.gangs)), None)
    return report


def is_member(setup: Setup, objects: Iterable[Manifest], pod: Manifest) -> bool:
    """Whether that pod of `objects` could not start without others."""
    with logs.silenced(), closing(ClusterCopy(setup)) as copy:  # plugins will start once more
        copy.load(objects)
        gang = copy.ask(pod["metadata"]["uid"], _gang)
    return bool(gang and gang.starts_together)


class _Group(NamedTuple):
    """A gang, or all the pods that are in none."""

    gang: Membership | None
    pending: list[Pod]
    placed: list[Pod]


class _Inquiry:
    def __init__(self, copy: ClusterCopy, report: WorkloadReport) -> None:
        self._copy, self._report = copy, report
        self._results: list[Result] = []
        self._judged: set[Hashable] = set()
        self._promises = Promises(copy)
        self._left: list[tuple[GangReport, list[Pod]]] = []
        """The pods that have found no node."""

    def run(self, pods: Sequence[Manifest], later: LaterPods | None) -> None:
        copy, stage = self._copy, 1
        first, *_ = [copy.with_claims(pod)["metadata"]["uid"] for pod in pods]
        self._promises.make()
        while pods:
            earlier = len(self._results)
            for group in self._groups([Pod.from_dict(copy.with_claims(pod)) for pod in pods]):
                self._report.gangs.append(self._answer(group, stage))
            results = self._results[earlier:]
            placed = {pod: node for each in results for pod, node in each.nodes.items()}
            if made := later(placed) if later else ():
                copy.remove_terminating()  # a nominated pod runs only once those have left
                copy.bind(placed)
                copy.load(made)
            pods, stage = [each for each in made if each["kind"] == "Pod"], stage + 1
        self._add_promises()
        copy.ask(first, self._finish)

    def _add_promises(self) -> None:
        own = [pod for _, pods in self._left for pod in pods]
        for answer, pods in self._left:
            answer.expected_start = self._promises.start_of(pods)
            for waiting in answer.waiting:
                waiting.message = with_start(waiting.message, answer.expected_start)
        for answer, pods in self._left[:_KINDS_JUDGED]:
            answer.promised_room = self._promises.in_the_way_of(pods[0], own)

    def _groups(self, pods: Sequence[Pod]) -> list[_Group]:
        """The most important first, and then the oldest, as in the queue."""
        groups, lone, seen = list[_Group](), _Group(None, [], []), set[str]()
        for pod in sorted(pods, key=_turn):
            if pod.uid in seen:
                continue
            if gang := self._copy.ask(pod.uid, _gang):
                seen.update(each.uid for each in (*gang.pending, *gang.placed))
                groups.append(_Group(gang, sorted(gang.pending, key=_turn), gang.placed))
            else:
                (lone.placed if pod.spec.node_name else lone.pending).append(pod)
        return [*groups, lone] if lone.pending or lone.placed else groups

    def _answer(self, group: _Group, stage: int) -> GangReport:
        gang, pending, placed = group
        answer = GangReport(
            name=gang.name if gang else None,
            members=len(pending) + len(placed),
            needed=gang.needed if gang else 0,
            succeeded=gang.succeeded if gang else 0,
            placed={pod.name: pod.spec.node_name for pod in sorted(placed, key=_turn)},
            stage=stage,
        )
        if pending:
            self._copy.ask(pending[0].uid, partial(_note_gates, answer, pending))
        if gang and gang.starts_together and pending:
            self._try_together(answer, pending)
        else:
            results = self._try_each(answer, pending)
            if gang is None:
                answer.result = min(results, key=_WORST_FIRST.index, default="bound")
            elif gang.missing and pending:  # any one member starts it
                answer.result = max(results, key=_WORST_FIRST.index)
            elif gang.missing:
                answer.message = f"It is {gang.missing} short, and no replacement is pending."
        answer.victims = self._copy.take_victims()
        if left := [pod for pod in pending if pod.name not in answer.planned]:
            self._left.append((answer, left))
        return answer

    def _try_together(self, answer: GangReport, pending: list[Pod]) -> None:
        result = self._copy.ask(pending[0].uid, lambda each: each.attempt_gang(pending))
        answer.result, answer.message = _outcome(result), result.message
        self._record(answer, result)
        if not result.gang_refusal:
            self._try_each(answer, [pod for pod in pending if pod not in result.nodes])
            return
        answer.message = _with_place(result.gang_refusal[1], result.message)
        if not result.nodes:
            refused = {_kind_of(pod): pod for pod in result.refused}
            for kind, pods in _by_kind(pending).items():
                self._add_waiting(answer, refused.get(kind, pods[0]), len(pods), "")

    def _try_each(self, answer: GangReport, pending: list[Pod]) -> list[Outcome]:
        """A pod is not tried if one just like it has found no node."""
        outcomes: list[Outcome] = []
        failures: dict[Hashable, str] = {}
        waiting: list[Pod] = []
        for pod in pending:
            if _likeness(pod) not in failures:
                result = self._copy.ask(pod.uid, Diagnosis.attempt_alone)
                outcomes.append(_outcome(result))
                self._record(answer, result)
                if result.nodes:
                    continue
                failures[_likeness(pod)] = result.message
            waiting.append(pod)
        for pods in _by_kind(waiting).values():
            self._add_waiting(answer, pods[0], len(pods), failures[_likeness(pods[0])])
        return outcomes

    def _record(self, answer: GangReport, result: Result) -> None:
        self._results.append(result)
        answer.planned |= {pod.name: node for pod, node in result.nodes.items()}

    def _add_waiting(self, answer: GangReport, example: Pod, count: int, message: str) -> None:
        waiting, kind = Waiting(example.name, count, message), _kind_of(example)
        if kind not in self._judged and len(self._judged) < _KINDS_JUDGED:
            self._judged.add(kind)
            waiting.rules, waiting.fitting_nodes = self._copy.ask(example.uid, _judge)
        answer.waiting.append(waiting)

    async def _finish(self, diagnosis: Diagnosis) -> None:
        report, profile = self._report, diagnosis.profile
        for result in self._results:
            await diagnosis.unreserve(result)
        report.profile = profile.name
        report.notes += profile_notes(diagnosis, "It") + extender_notes(diagnosis)
        if any(gang.name is not None for gang in report.gangs):
            return
        if profile.places_gangs:
            report.notes.append(
                "Its pods are no gang, so each is placed by itself. A gang needs a PodGroup, the "
                "annotation pyscheduler.io/gang-size, or Coscheduling's arg inferGangs in the "
                "profile that its pods name."
            )
        else:
            report.notes.append(
                f'Its pods are no gang here, since the profile "{profile.name}" does not enable '
                "Coscheduling. If their scheduler does, pass its --config."
            )


async def _gang(diagnosis: Diagnosis) -> Membership | None:
    return diagnosis.gang()


async def _note_gates(answer: GangReport, pending: Sequence[Pod], diagnosis: Diagnosis) -> None:
    if gates := list(filter(None, map(diagnosis.profile.gate, pending))):
        answer.gate, answer.gated = Gate(gates[0].plugin, gates[0].message), len(gates)


async def _judge(diagnosis: Diagnosis) -> tuple[list[Rule], int]:
    """The rules that refuse the pod, and how many nodes pass them all."""
    total = len(diagnosis.node_names)
    with diagnosis.supposing() as suppose:
        for pod in filter(diagnosis.promise_to, starting_with(diagnosis)):
            suppose.remove(pod)  # or its own gang's room would count against it
        found = await diagnosis.objections() if total else {}
    return rules_of(nearest_first(found)), total - len(found)


def _with_place(refusal: str, pods_message: str) -> str:
    """A pod's message ends with its gang's place, if that waits in a queue."""
    if not (told := place_in(pods_message)):
        return refusal
    start = pods_message.rindex(place_words(*told))
    return f"{refusal.removesuffix('.')}. {pods_message[start:]}"


def _outcome(result: Result) -> Outcome:
    return "preempts" if result.kind == "unschedulable" and result.nodes else result.kind


def _turn(pod: Pod) -> tuple[int, float, int, str]:
    created = pod.metadata.creation_timestamp
    # By length, so that worker-2 comes before worker-10.
    return -pod.priority, created.timestamp() if created else 0, len(pod.name), pod.name


def _by_kind(pods: Iterable[Pod]) -> dict[Hashable, list[Pod]]:
    kinds: dict[Hashable, list[Pod]] = {}
    for pod in pods:
        kinds.setdefault(_kind_of(pod), []).append(pod)
    return kinds


def _kind_of(pod: Pod) -> Hashable:
    """Equal for the pods of one template, whose numbers and volumes may differ."""
    return msgspec.json.encode(msgspec.structs.replace(pod.spec, volumes=()))


def _likeness(pod: Pod) -> Hashable:
    claims = [volume.persistent_volume_claim for volume in pod.spec.volumes]
    return _kind_of(pod), msgspec.json.encode(claims)
