"""For `-f`: makes the pods of a workload that is yet to be created."""

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress

from pyscheduler.framework import Pod
from pyscheduler.offline.explain.named import KINDS, Kind, Subject
from pyscheduler.offline.explain.subject import NoSuchPod
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.defaults import PodDefaults
from pyscheduler.offline.world.memory_cluster import Manifest, MemoryCluster, merged
from pyscheduler.offline.world.pods import Pods, key_of
from pyscheduler.offline.world.virtual_time import VirtualTimeLoop
from pyscheduler.offline.world.workloads import Workloads, is_workload
from pyscheduler.plugins.coscheduling.groups import GroupRef, group_of

MAX_PODS = 20_000


class _TooMany(NoSuchPod):
    pass


class _NewPods(Pods):
    """Unlike a simulation's, they keep their scheduler's name, and a refusal is an error."""

    def __init__(self, cluster: MemoryCluster, defaults: PodDefaults, at_most: int) -> None:
        super().__init__(cluster, defaults, ())
        self._at_most = at_most
        self.made: list[Manifest] = []

    def create(self, pod: Manifest) -> None:
        if len(self.made) == self._at_most:
            raise _TooMany(f"the file makes more than {self._at_most:,} pods; use simulate")
        super().create(pod)
        if refusal := self.refused.get(key_of(pod)):
            raise NoSuchPod(refusal.message)

    def restore(self, pod: Manifest) -> None:
        self.made.append(self._cluster.put(pod))
        self._create_claims(self.made[-1])


def subject_of(workload: Manifest) -> Subject:
    kind = Kind(*kinds.type_of(workload))
    known = [each for each in KINDS if (each.group, each.kind) == (kind.group, kind.kind)]
    return Subject(known or [kind], *key_of(workload))


def first_pod(
    workload: Manifest, objects: Sequence[Manifest]
) -> tuple[list[Manifest], Manifest | None]:
    """Enough to tell whether its pods are a gang: one of them, and the objects but the others."""
    with closing(_Workshop([each for each in objects if each["kind"] != "Pod"], 1)) as workshop:
        with suppress(_TooMany):
            workshop.make([workload])
        return workshop.objects, next(iter(workshop.pods.made), None)


def with_pods_of(
    subject: Subject, given: Sequence[Manifest], objects: Sequence[Manifest]
) -> tuple[list[Manifest], list[str]]:
    """The objects with the new pods, and notes. It sets `subject.pods`.

    The file's other pods are made only if they name the same PodGroup.
    """
    own = [each for each in given if subject.is_itself(each) and is_workload(each)]
    notes = []
    with closing(_Workshop(objects, MAX_PODS)) as workshop:
        if own and workshop.remove_pods_of(subject):
            notes.append("Its new pods take the place of those that it has in the cluster.")
        if any(_resumed(each) != each for each in own):
            notes.append("It is suspended. This is what would happen once it is resumed.")
        subject.pods = workshop.make(own)
        groups = set(map(_group_of, subject.pods)) - {None}

        def is_member(pod: Manifest) -> bool:
            return _group_of(pod) in groups if own else subject.has(pod)

        pods = [each for each in given if kinds.type_of(each) == ("v1", "Pod") and is_member(each)]
        others = [each for each in given if is_workload(each) and each not in own]
        for pod in workshop.make([*pods, *others]) if groups or not own else ():
            if not is_member(pod):
                workshop.cluster.remove("Pod", *key_of(pod))
        if not own:
            subject.find_in(workshop.objects)
        return workshop.objects, notes


class _Workshop:
    """A cluster with no scheduler, in which only the controllers' stand-ins act."""

    def __init__(self, objects: Sequence[Manifest], at_most: int) -> None:
        self._loop = VirtualTimeLoop()
        self._objects: dict[tuple[str, ...], Manifest] = {}
        self.cluster = MemoryCluster(self._loop)
        self.cluster.listeners.append(self._changed)
        for each in objects:
            self.cluster.put(each)
        self.pods = _NewPods(self.cluster, PodDefaults(objects), at_most)

    def close(self) -> None:
        self._loop.close()

    @property
    def objects(self) -> list[Manifest]:
        return list(self._objects.values())

    def make(self, manifests: Iterable[Manifest]) -> list[Manifest]:
        """Returns the pods that these pods and workloads have added."""
        before, workloads = len(self.pods.made), []
        for each in map(_as_new, manifests):
            if is_workload(each):
                workloads.append(self.cluster.put(_resumed(each)))
            else:
                self.pods.create(each)
        Workloads(self.cluster, self.pods).expand(workloads)
        return self.pods.made[before:]

    def remove_pods_of(self, subject: Subject) -> bool:
        """Returns whether it had any."""
        owner_of = Workloads(self.cluster, self.pods).owner_of
        owner = subject.kind, subject.namespace, subject.name
        pods = [e for e in self.cluster.objects("Pod") if subject.has(e) or owner_of(e) == owner]
        for pod in pods:
            self.cluster.remove("Pod", *key_of(pod))
        return bool(pods)

    def _changed(self, old: Manifest | None, new: Manifest | None) -> None:
        if new:
            self._objects[*kinds.type_of(new), *key_of(new)] = new
        elif old:
            self._objects.pop((*kinds.type_of(old), *key_of(old)), None)


def _as_new(manifest: Manifest) -> Manifest:
    """The file may be what kubectl has printed."""
    return dict(merged(manifest, {"status": None, "metadata": {"deletionTimestamp": None}}))


def _resumed(workload: Manifest) -> Manifest:
    """Jobs that are meant for Kueue are written suspended."""
    match workload.get("spec"):
        case {"suspend": True}:
            return dict(merged(workload, {"spec": {"suspend": False}}))
        case {"runPolicy": {"suspend": True}}:
            return dict(merged(workload, {"spec": {"runPolicy": {"suspend": False}}}))
    return workload


def _group_of(pod: Manifest) -> GroupRef | None:
    return group_of(Pod.from_dict(pod))
