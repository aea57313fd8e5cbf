"""For `-f`: makes the pods of a workload that is yet to be created, as its controller would."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from pyscheduler.framework import Pod
from pyscheduler.offline.explain.explainer import other_scheduler_note
from pyscheduler.offline.explain.named import Subject
from pyscheduler.offline.explain.subject import NoSuchPod
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.defaults import PodDefaults
from pyscheduler.offline.world.memory_cluster import Manifest, MemoryCluster, merged
from pyscheduler.offline.world.pods import Key, Pods, controller_of, from_template, key_of
from pyscheduler.offline.world.virtual_time import VirtualTimeLoop
from pyscheduler.offline.world.workloads import Workloads, as_owner, is_workload
from pyscheduler.plugins.coscheduling.groups import GroupRef, group_of

MAX_PODS = 20_000


class _TooMany(NoSuchPod):
    pass


class _Pods(Pods):
    """Unlike a simulation's, they are limited in number, and a refusal is an error."""

    def __init__(
        self, cluster: MemoryCluster, defaults: PodDefaults, profiles: Sequence[str]
    ) -> None:
        super().__init__(cluster, defaults, profiles)
        self.at_most = MAX_PODS
        self.made: list[Manifest] = []
        self.schedulers: dict[Key, str] = {}
        """As the file names them."""

    def create(self, pod: Manifest) -> None:
        if len(self.made) == self.at_most:
            raise _TooMany(f"the file makes more than {self.at_most:,} pods; use simulate")
        super().create(pod)
        self.raise_if_refused()
        self.made.append(self._cluster.find("Pod", *key_of(pod)) or pod)
        self.schedulers[key_of(pod)] = pod["spec"].get("schedulerName") or "default-scheduler"

    def raise_if_refused(self) -> None:
        for refusal in self.refused.values():
            raise NoSuchPod(refusal.message)


class NewPods:
    """A cluster with no scheduler, in which only the controllers' stand-ins act. Close it."""

    def __init__(self, objects: Sequence[Manifest], profiles: Sequence[str]) -> None:
        """A pod that names none of `profiles` is given to the first, as in a simulation."""
        self._profiles = profiles
        self._loop = VirtualTimeLoop()
        self._cluster = cluster = MemoryCluster(self._loop)
        self._objects: dict[tuple[str, ...], Manifest] = {}
        cluster.listeners.append(self._changed)
        for each in objects:
            cluster.put(each)
        self._pods = _Pods(cluster, PodDefaults(objects), profiles)
        self._workloads = Workloads(cluster, self._pods)
        self._notes: list[str] = []

    def close(self) -> None:
        self._loop.close()

    @property
    def objects(self) -> list[Manifest]:
        return list(self._objects.values())

    @property
    def notes(self) -> list[str]:
        later = "Some of its pods are made only once others run, and those would not run yet."
        return [*self._notes, later] if self._workloads.unfinished else self._notes

    def make_one(self, workload: Manifest) -> Manifest | None:
        self._pods.at_most = 1
        with suppress(_TooMany):
            self._make([workload], self._workloads)
        return next(iter(self._pods.made), None)

    def make_all(self, subject: Subject, given: Sequence[Manifest]) -> None:
        """Sets `subject.pods`. The file's other pods are kept if they name the same PodGroup."""
        own = [each for each in given if subject.is_itself(each) and is_workload(each)]
        if own and self._remove_namesake(subject, own[-1]):
            self._notes.append("Its new pods take the place of those that it has in the cluster.")
        if any(_resumed(each) != each for each in own):
            self._notes.append("It is suspended. This is what would happen once it is resumed.")
        self._workloads = Workloads(self._cluster, self._pods)
        subject.pods = self._make(own, self._workloads)
        if not own:
            self._make_members(given, subject.has)
            subject.find_in(self.objects)
        elif groups := set(map(_group_of, subject.pods)) - {None}:
            others = [each for each in given if each not in own]
            subject.pods += self._make_members(others, lambda pod: _group_of(pod) in groups)
        named = filter(None, (self._pods.schedulers.get(key_of(pod)) for pod in subject.pods))
        if unknown := next((each for each in named if each not in self._profiles), None):
            self._notes.append(other_scheduler_note("It", unknown, self._profiles[0]))

    def _make_members(
        self, given: Sequence[Manifest], is_member: Callable[[Manifest], bool]
    ) -> list[Manifest]:
        pods = [each for each in given if kinds.type_of(each) == ("v1", "Pod") and is_member(each)]
        workloads, members = Workloads(self._cluster, self._pods), []
        for pod in self._make([*pods, *filter(is_workload, given)], workloads):
            if is_member(pod):
                members.append(pod)
            else:
                self._cluster.remove("Pod", *key_of(pod))
        return members

    def once_placed(self, nodes: Mapping[Pod, str]) -> list[Manifest]:
        """The pods and other objects that are made only once these pods run."""
        if not self._workloads.unfinished:
            return []
        for pod, node_name in nodes.items():
            if stored := self._cluster.find("Pod", pod.namespace, pod.name):
                self._cluster.merge(stored, {"spec": {"nodeName": node_name}})
        before = set(self._objects)
        self._workloads.advance()
        self._pods.raise_if_refused()
        return [each for key, each in self._objects.items() if key not in before]

    def _make(self, manifests: Iterable[Manifest], controllers: Workloads) -> list[Manifest]:
        """Returns the pods that these pods and workloads have added."""
        before, workloads = len(self._pods.made), []
        for each in map(_as_new, manifests):
            if is_workload(each):
                workloads.append(self._cluster.put(_resumed(each)))
            else:
                self._pods.create(each)
        controllers.expand(workloads)
        self._pods.raise_if_refused()
        return self._pods.made[before:]

    def _remove_namesake(self, subject: Subject, workload: Manifest) -> bool:
        """All that the cluster's workload of that name has made. Says whether there were pods."""
        owner_of, owner = self._workloads.owner_of, as_owner(workload)
        pods = [e for e in self._cluster.objects("Pod") if subject.has(e) or owner_of(e) == owner]
        uids = set(map(kinds.uid_of, pods))
        for each in self.objects:
            is_of_pod = kinds.uid_of(each) in uids or controller_of(each).get("uid") in uids
            if is_of_pod or subject.controls(each):
                group = each["apiVersion"].rpartition("/")[0]
                self._cluster.remove(each["kind"], *key_of(each), group)
        return bool(pods)

    def _changed(self, old: Manifest | None, new: Manifest | None) -> None:
        if new:
            self._objects[*kinds.type_of(new), *key_of(new)] = new
        elif old:
            self._objects.pop((*kinds.type_of(old), *key_of(old)), None)


def _as_new(manifest: Manifest) -> Manifest:
    """The file may be what kubectl has printed. A CronJob's gang is that of its Job."""
    if manifest["kind"] == "CronJob":
        namespace, name = key_of(manifest)
        template = manifest["spec"]["jobTemplate"]
        return from_template("batch/v1", "Job", template, namespace, f"{name}-next")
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
