"""Settles whether the user asks about a pod, a workload or a PodGroup, and has that explained."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from pyscheduler.framework import Resource
from pyscheduler.framework.backend import ExtenderTransport
from pyscheduler.offline.explain import subject
from pyscheduler.offline.explain.explainer import explain_pod
from pyscheduler.offline.explain.gangs import LaterPods, explain_workload, is_member
from pyscheduler.offline.explain.named import Subject, kinds_called
from pyscheduler.offline.explain.new_pods import NewPods
from pyscheduler.offline.explain.report import Report
from pyscheduler.offline.manifests.gang_annotations import mistake_notes
from pyscheduler.offline.manifests.queue_labels import QueueLabels
from pyscheduler.offline.manifests.run_times import run_time_notes
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.defaults import PodDefaults
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import key_of
from pyscheduler.offline.world.setup import Setup


class Target(NamedTuple):
    """In `job/x`, `job` is a kind. If there is no such Job it may be a pod's namespace."""

    name: str | None = None
    stated_namespace: str | None = None
    kind: str = ""


@dataclass
class Question:
    """Its methods raise `NoSuchPod`."""

    setup: Setup
    target: Target
    namespace: str
    """Of a subject that states none."""
    extenders: ExtenderTransport | None = None
    has_config: bool = False

    def about_cluster(
        self, objects: Sequence[Manifest], forbidden: Sequence[Resource[Any]] = ()
    ) -> Report:
        name, stated = self.target.name or "", self.target.stated_namespace
        if named := self._named():
            if named.find_in(objects):
                report = self._workload(named, objects)
                report.notes += self._mistakes(list(filter(named.is_itself, objects)), objects)
                return report
            if not any(key_of(pod) == (stated, name) for pod in objects if pod["kind"] == "Pod"):
                raise subject.NoSuchPod(self._not_found(named, objects, forbidden))
        pod = subject.existing_pod(objects, stated or self.namespace, name, bool(stated))
        report = self._pod(pod, objects)
        report.notes += run_time_notes([pod], self.setup.configuration)
        return report

    def choose(self, given: Sequence[Manifest]) -> Manifest:
        """The file's subject. The file's objects that state no namespace are given one."""
        name, stated, kind = self.target
        named = self._named()
        read = kinds.by_type(kinds_called(kind))
        alike = [each for each in given if kinds.type_of(each) in read]
        if chosen := [each for each in alike if kinds.name_of(each) == name]:
            _default_to(self.namespace, given)
            return next((each for each in chosen if key_of(each)[0] == self.namespace), chosen[0])
        _default_to(stated or self.namespace, given)
        try:
            return subject.one_among(given, stated, name)
        except subject.NoSuchPod:
            if named:
                raise subject.NoSuchPod(f"in the file, {named.not_found(alike, kind)}") from None
            raise

    def about_file(
        self, chosen: Manifest, given: Sequence[Manifest], objects: Sequence[Manifest]
    ) -> Report:
        known = kinds.by_type(self.setup.resources).keys() - {("v1", "Pod")}
        added = [each for each in given if kinds.type_of(each) in known or each is chosen]
        objects = [*objects, *(each for each in added if each["kind"] != "Pod")]
        objects = list(map(PodDefaults(objects).with_priority, objects))
        pod = subject.pod_of(chosen)
        if pod and not self._needs_all_pods(chosen, objects):
            report = self._pod(subject.as_created(pod, objects), objects)
            report.notes += [] if self.target.name else subject.passed_over_notes(given)
        else:
            with self._new_pods(objects) as new:
                new.make_all(named := Subject.of(chosen), given)
                report = self._workload(named, new.objects, new.once_placed)
                report.notes += new.notes
        report.notes += self._mistakes([chosen], objects)
        return report

    def _mistakes(self, workloads: Sequence[Manifest], objects: Sequence[Manifest]) -> list[str]:
        of_gangs = mistake_notes(workloads, self.setup.configuration)
        of_run_times = run_time_notes(workloads, self.setup.configuration)
        return of_gangs + of_run_times + QueueLabels(objects).misplaced_notes(workloads)

    def _named(self) -> Subject | None:
        called = kinds_called(self.target.kind)
        return Subject(called, self.namespace, self.target.name or "") if called else None

    def _not_found(
        self, named: Subject, objects: Sequence[Manifest], forbidden: Sequence[Resource[Any]]
    ) -> str:
        name, stated, kind = self.target
        message = named.not_found(objects, kind)
        if any(each in forbidden for each in named.kinds):
            message = (
                f'no pod in namespace "{self.namespace}" belongs to {kind}/{name}, '
                f"and you may not list {named.kinds[0].plural}"
            )
        if any(key_of(pod)[0] == stated for pod in objects if pod["kind"] == "Pod"):
            message = f'the namespace "{stated}" has no pod "{name}", and {message}'
        return message

    def _needs_all_pods(self, chosen: Manifest, objects: Sequence[Manifest]) -> bool:
        """One pod stands for them all, unless they are a gang or it was named as KIND/NAME."""
        if chosen["kind"] == "Pod":
            return False
        if (named := self._named()) and named.is_of_its_kind(chosen):
            return True
        with self._new_pods([e for e in objects if e["kind"] not in ("Pod", "Node")]) as new:
            pod = new.make_one(chosen)
            return pod is not None and is_member(self.setup, new.objects, pod)

    def _new_pods(self, objects: Sequence[Manifest]) -> closing[NewPods]:
        profiles = [each.scheduler_name for each in self.setup.configuration.profiles]
        return closing(NewPods(objects, profiles))

    def _pod(self, pod: Manifest, objects: Sequence[Manifest]) -> Report:
        report = explain_pod(self.setup, objects, pod, self.extenders)
        report.notes[:0] = subject.disagreement_notes(pod, report, has_config=self.has_config)
        report.notes += subject.queue_notes(pod, objects, report.profile, self.setup.configuration)
        return report

    def _workload(
        self, named: Subject, objects: Sequence[Manifest], later: LaterPods | None = None
    ) -> Report:
        report = explain_workload(self.setup, objects, named, self.extenders, later)
        planned = {name for gang in report.gangs for name in gang.planned}
        if pod := next((each for each in named.pods if key_of(each)[1] in planned), None):
            report.notes[:0] = subject.disagreement_notes(pod, report, has_config=self.has_config)
        if pod := next((each for each in named.pods if not each["spec"].get("nodeName")), None):
            report.notes += subject.queue_notes(
                pod, objects, report.profile, self.setup.configuration
            )
        return report


def _default_to(namespace: str, given: Sequence[Manifest]) -> None:
    for each in given:
        match each:
            case {"metadata": {"namespace": ""}}:
                each["metadata"]["namespace"] = namespace
