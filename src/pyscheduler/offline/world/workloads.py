"""Stands in for the workload controllers: makes the pods that each workload lacks."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, count, islice

import msgspec

from pyscheduler.framework import Node, Selector
from pyscheduler.model.podspec import PodSpec, is_tolerated
from pyscheduler.offline.world import kinds, operators
from pyscheduler.offline.world.defaults import REQUIRED
from pyscheduler.offline.world.memory_cluster import Manifest, MemoryCluster, merged
from pyscheduler.offline.world.operated import Operated
from pyscheduler.offline.world.operators import Replicas, is_operated, kind_of
from pyscheduler.offline.world.pods import (
    Key,
    Pods,
    controller_of,
    from_template,
    key_of,
    labelled,
    owned_by,
)

_HASH = "pod-template-hash"
_INDEX = "batch.kubernetes.io/job-completion-index"
_REVISION = "deployment.kubernetes.io/revision"
_DAEMON_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": effect}
    for effect, keys in (
        ("NoExecute", ("not-ready", "unreachable")),
        ("NoSchedule", ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
    )
    for key in keys
]
_HOST_NETWORK_TOLERATION = {
    "key": "node.kubernetes.io/network-unavailable",
    "operator": "Exists",
    "effect": "NoSchedule",
}
_TYPES = {(each.api_version, each.kind) for each in kinds.WORKLOADS}
_RUN = "-run"
_JOBS = ("Job", "CronJob")

Owner = tuple[str, str, str]
"""A kind as `operators.kind_of` names it, a namespace and a name."""
_Owned = defaultdict[Owner | None, list[Manifest]]


def is_workload(manifest: Manifest) -> bool:
    return kinds.type_of(manifest) in _TYPES


def as_owner(workload: Manifest) -> Owner:
    """What `Workloads.owner_of` gives for its pods."""
    return kind_of(workload), *key_of(workload)


def named_owners(owners: Iterable[Owner]) -> list[str]:
    return [f"{kind} {namespace}/{name}" for kind, namespace, name in owners]


def deployment_named_by(pod: Manifest) -> str | None:
    """A Deployment's ReplicaSets have its name, followed by their pods' template hash."""
    owner, suffix = controller_of(pod), f"-{pod['metadata'].get('labels', {}).get(_HASH)}"
    name: str = owner.get("name", "") if owner.get("kind") == "ReplicaSet" else ""
    return name.removesuffix(suffix) if name.endswith(suffix) else None


def spec_of(workload: Manifest) -> Manifest:
    """A built-in workload's spec with the pod template. A CronJob stands for one run of its Job."""
    spec: Manifest = workload["spec"]
    return spec["jobTemplate"]["spec"] if workload["kind"] == "CronJob" else spec


def as_new_run(workload: Manifest, name: str) -> Manifest:
    """Another like it, which has not begun and is not suspended."""
    spec = {key: value for key, value in workload["spec"].items() if key != "suspend"}
    if is_operated(workload) and "runPolicy" in spec:
        spec = merged(spec, {"runPolicy": {"suspend": None}})
    return from_template(
        *kinds.type_of(workload), workload | {"spec": spec}, key_of(workload)[0], name
    )


def is_idle(workload: Manifest) -> bool:
    if not is_operated(workload):
        return workload["kind"] != "DaemonSet" and _wanted(workload) <= 0
    sources = (part.source for part in operators.parts_of(workload))
    return all(
        each.wanted <= 0 if isinstance(each, Replicas) else all(map(is_idle, each))
        for each in sources
    )


class Workloads:
    def __init__(self, cluster: MemoryCluster, pods: Pods) -> None:
        self._cluster, self._pods = cluster, pods
        self._unfinished: list[Operated] = []
        self._replica_sets = defaultdict[Key, list[Manifest]](list)
        for each in cluster.objects("ReplicaSet", "apps"):
            if deployment := self._deployment_of(each):
                self._replica_sets[key_of(deployment)].append(each)

    def owner_of(self, pod: Manifest) -> Owner | None:
        """The workload as its user knows it: a Deployment, not its ReplicaSet."""
        if behind := operators.workload_behind(pod):
            return behind[0], pod["metadata"]["namespace"], behind[1]
        return self._maker_of(pod)

    def _maker_of(self, pod: Manifest) -> Owner | None:
        """The workload that counts the pod among its replicas."""
        owner, namespace = controller_of(pod), pod["metadata"]["namespace"]
        if not owner:
            return None
        kind, name = kind_of(owner), owner.get("name", "")
        if kind == "ReplicaSet":
            if replica_set := self._cluster.find(kind, namespace, name, "apps"):
                if deployment := self._deployment_of(replica_set):
                    return "Deployment", *key_of(deployment)
            elif named := deployment_named_by(pod):
                return "Deployment", namespace, named
        if kind == "Job" and name.endswith(_RUN):
            job = self._cluster.find(kind, namespace, name, "batch")
            if job and controller_of(job).get("kind") == "CronJob":
                return "CronJob", namespace, name.removesuffix(_RUN)
        return kind, namespace, name

    def expand(self, workloads: Iterable[Manifest]) -> None:
        """They are in the cluster. Pods that exist only once others run are left to `advance`."""
        owned: _Owned = defaultdict(list)
        for pod in (*self._cluster.objects("Pod"), *(r.pod for r in self._pods.refused.values())):
            owned[self._maker_of(pod)].append(pod)
        nodes = [Node.from_dict(each) for each in self._cluster.objects("Node")]
        # Daemons go first, as they are on a node before other pods come.
        for workload in sorted(workloads, key=lambda each: each["kind"] != "DaemonSet"):
            if workload["metadata"].get("deletionTimestamp") or self._deployment_of(workload):
                continue
            if workload["kind"] == "DaemonSet":
                served = set(map(_node_of_daemon, owned[as_owner(workload)]))
                for pod in self._daemons(workload, nodes, served):
                    self._pods.create(pod)
            else:
                self._start(workload, owned)

    def add(self, workload: Manifest) -> None:
        """One that is new to the cluster, so that its pods need not be looked for."""
        self._start(self._cluster.put(workload), defaultdict(list))

    def advance(self) -> bool:
        """Make the pods that waited for others, if those are placed. Says whether it did."""
        advanced = [each.advance() for each in self._unfinished]
        self._unfinished = [each for each in self._unfinished if each.waiting]
        return any(advanced)

    @property
    def unfinished(self) -> list[Owner]:
        """The workloads with pods that are not made yet, as they wait for others."""
        return [as_owner(each.workload) for each in self._unfinished]

    def _start(self, workload: Manifest, owned: _Owned) -> None:
        if not is_operated(workload):
            self._fill(owned, workload)
            return
        fill = partial(self._fill, owned)
        operated = Operated(workload, self._cluster, self._pods, lambda o: owned[as_owner(o)], fill)
        operated.advance()
        if operated.waiting:
            self._unfinished.append(operated)

    def _fill(self, owned: _Owned, workload: Manifest) -> list[Manifest]:
        own = owned[as_owner(workload)]
        for pod in islice(self.more_pods(workload, own), max(_wanted(workload) - len(own), 0)):
            self._pods.create(pod)
            own.append(pod)
        return own

    def more_pods(self, workload: Manifest, own: Iterable[Manifest] = ()) -> Iterator[Manifest]:
        """Of a built-in workload that has the pods `own`. Without end, under free names."""
        if workload["kind"] == "Deployment":
            workload = self._replica_set(workload)
        namespace, name = key_of(workload)
        if workload["kind"] == "CronJob":
            workload = self._run_of(workload)
        spec, owners = workload["spec"], owned_by(workload)
        template, indexes = spec["template"], None
        if workload["kind"] == "Job":
            labels = {
                "job-name": key_of(workload)[1],
                "controller-uid": workload["metadata"]["uid"],
            }
            labels |= {f"batch.kubernetes.io/{key}": value for key, value in labels.items()}
            template = labelled(template, labels)
            if spec.get("completionMode") == "Indexed":
                indexes = _free_indexes(workload, own)
        for ordinal in count(spec.get("ordinals", {}).get("start", 0)):
            if self._pods.exists(namespace, pod_name := f"{name}-{ordinal}"):
                continue
            pod = from_template("v1", "Pod", template, namespace, pod_name, ownerReferences=owners)
            if workload["kind"] == "StatefulSet":
                pod = self._with_identity(pod, workload, ordinal)
                pod = operators.with_group_identity(pod, ordinal)
            elif indexes:
                index = {_INDEX: next(indexes)}
                pod = labelled(pod, index, index)
            yield pod

    def _deployment_of(self, workload: Manifest) -> Manifest | None:
        owner = controller_of(workload)
        if workload["kind"] != "ReplicaSet" or owner.get("kind") != "Deployment":
            return None
        namespace = workload["metadata"]["namespace"]
        return self._cluster.find("Deployment", namespace, owner.get("name", ""), "apps")

    def _replica_set(self, deployment: Manifest) -> Manifest:
        """The one with the Deployment's template. Default spreading goes by its selector."""
        namespace, name = key_of(deployment)
        template = deployment["spec"]["template"]
        # In a snapshot, revisions that differed only in env or args look alike.
        for each in sorted(self._replica_sets[namespace, name], key=_revision, reverse=True):
            theirs = each["spec"]["template"]
            digest = theirs.get("metadata", {}).get("labels", {}).get(_HASH, "")
            if theirs == labelled(template, {_HASH: digest}):
                return each
        digest = hashlib.sha256(f"{namespace}/{name}".encode()).hexdigest()[:5]
        selector = deployment["spec"].get("selector", {})
        labels = selector.get("matchLabels", {}) | {_HASH: digest}
        metadata = {"namespace": namespace, "name": f"{name}-{digest}"}
        return self._cluster.put(
            {
                "apiVersion": "apps/v1",
                "kind": "ReplicaSet",
                "metadata": metadata | {"ownerReferences": owned_by(deployment)},
                "spec": {
                    "selector": selector | {"matchLabels": labels},
                    "template": labelled(template, {_HASH: digest}),
                },
            }
        )

    def _run_of(self, cron_job: Manifest) -> Manifest:
        """Its pods need a Job, since that is what a gang's size is inferred from."""
        (namespace, name), owners = key_of(cron_job), owned_by(cron_job)
        template = cron_job["spec"]["jobTemplate"]
        return self._cluster.put(
            from_template(
                "batch/v1", "Job", template, namespace, name + _RUN, ownerReferences=owners
            )
        )

    def _with_identity(self, pod: Manifest, stateful_set: Manifest, ordinal: int) -> Manifest:
        namespace, name = key_of(pod)
        volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", ())}
        for template in stateful_set["spec"].get("volumeClaimTemplates", ()):
            volume = template["metadata"].get("name", "")
            claim = f"{volume}-{name}"
            volumes[volume] = {"name": volume, "persistentVolumeClaim": {"claimName": claim}}
            if not self._cluster.find("PersistentVolumeClaim", namespace, claim):
                self._cluster.put(
                    from_template("v1", "PersistentVolumeClaim", template, namespace, claim)
                )
        labels = {
            "statefulset.kubernetes.io/pod-name": name,
            "apps.kubernetes.io/pod-index": str(ordinal),
            "controller-revision-hash": stateful_set.get("status", {}).get("updateRevision")
            or stateful_set["metadata"]["name"],
        }
        return labelled(pod, labels) | {"spec": pod["spec"] | {"volumes": [*volumes.values()]}}

    def _daemons(
        self, daemon_set: Manifest, nodes: Iterable[Node], served: set[str]
    ) -> Iterator[Manifest]:
        namespace, name = key_of(daemon_set)
        template = daemon_set["spec"]["template"]
        tolerations = [*template["spec"].get("tolerations", ()), *_DAEMON_TOLERATIONS]
        if template["spec"].get("hostNetwork"):
            tolerations.append(_HOST_NETWORK_TOLERATION)
        spec = template["spec"] | {"tolerations": tolerations}
        typed, owners = msgspec.convert(spec, PodSpec), owned_by(daemon_set)
        for node in nodes:
            if node.name not in served and _runs_on(typed, node):
                pinned = template | {"spec": _pinned(spec, node.name)}
                pod_name = f"{name}-{node.name}"
                while self._pods.exists(namespace, pod_name):
                    pod_name += "-2"
                yield from_template(
                    "v1", "Pod", pinned, namespace, pod_name, ownerReferences=owners
                )


def _revision(replica_set: Manifest) -> tuple[int, str]:
    """Sorts as the number does."""
    digits = replica_set["metadata"].get("annotations", {}).get(_REVISION, "")
    return len(digits), digits


def _wanted(workload: Manifest) -> int:
    spec = spec_of(workload)
    if workload["kind"] not in _JOBS:
        return int(spec.get("replicas", 1))
    status = workload.get("status", {}) if workload["kind"] == "Job" else {}
    is_suspended = spec.get("suspend") or workload["spec"].get("suspend")
    if is_suspended or (status and kinds.has_condition(workload, "Complete", "Failed")):
        return 0
    at_once, succeeded = int(spec.get("parallelism", 1)), int(status.get("succeeded", 0))
    if "completions" in spec:
        return min(at_once, int(spec["completions"]) - succeeded)
    return 0 if succeeded else at_once


def _free_indexes(job: Manifest, own: Iterable[Manifest]) -> Iterator[str]:
    """Those of an Indexed Job that have no pod and have not succeeded."""
    taken = {pod["metadata"].get("annotations", {}).get(_INDEX) for pod in own}
    done = re.findall(
        r"(\d{1,10})(?:-(\d{1,10}))?", job.get("status", {}).get("completedIndexes", "")
    )
    start, gaps = 0, list[Iterable[int]]()
    for first, last in done:
        gaps.append(range(start, int(first)))
        start = int(last or first) + 1
    return (index for index in map(str, chain(*gaps, count(start))) if index not in taken)


def _runs_on(spec: PodSpec, node: Node) -> bool:
    required = spec.affinity.node_affinity.required
    return (
        spec.node_name in ("", node.name)
        and Selector.from_labels(spec.node_selector).matches(node.labels)
        and (required is None or required.matches(node))
        and all(
            taint.effect == "PreferNoSchedule" or is_tolerated(taint, spec.tolerations)
            for taint in node.spec.taints
        )
    )


def _pinned(spec: Manifest, node_name: str) -> Manifest:
    field = {"key": "metadata.name", "operator": "In", "values": [node_name]}
    required = {REQUIRED: {"nodeSelectorTerms": [{"matchFields": [field]}]}}
    affinity = spec.get("affinity", {})
    node_affinity = affinity.get("nodeAffinity", {}) | required
    return spec | {"affinity": affinity | {"nodeAffinity": node_affinity}}


def _node_of_daemon(pod: Manifest) -> str:
    if node_name := pod["spec"].get("nodeName"):
        return str(node_name)
    required = msgspec.convert(pod["spec"], PodSpec).affinity.node_affinity.required
    terms = required.node_selector_terms if required else ()
    return next((name for term in terms for f in term.match_fields for name in f.values), "")
