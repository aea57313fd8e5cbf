"""Makes the parts of one operator's workload, each once the pods that it waits for are placed."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import count, islice

from pyscheduler.config.errors import quote
from pyscheduler.offline.world import operators, volcano_jobs
from pyscheduler.offline.world.memory_cluster import Manifest, MemoryCluster
from pyscheduler.offline.world.operators import Part, Replicas
from pyscheduler.offline.world.pods import (
    Key,
    Pods,
    Refusal,
    controller_of,
    from_template,
    key_of,
    owned_by,
)


class Operated:
    def __init__(
        self,
        workload: Manifest,
        cluster: MemoryCluster,
        pods: Pods,
        pods_of: Callable[[Manifest], list[Manifest]],
        fill: Callable[[Manifest], list[Manifest]],
    ) -> None:
        """`pods_of` gives an owner's pods. `fill` first makes those that it lacks."""
        self.workload, self._cluster, self._pods = workload, cluster, pods
        self._pods_of, self._fill = pods_of, fill
        self.waiting = operators.parts_of(workload)
        self._made: dict[str, tuple[list[Key], int]] = {}
        """By role: its pods, and how many of them must be placed for it to count as running."""
        self._found = defaultdict[str, list[Manifest]](list)
        for pod in pods_of(workload):
            self._found[operators.role_of(pod, workload)].append(pod)
        if self.waiting and operators.kind_of(workload) == operators.VOLCANO_JOB:
            for each in volcano_jobs.companions(workload, cluster):
                if not self._stored(each):
                    cluster.put(each)

    def advance(self) -> bool:
        """Says whether it made a part."""
        parts, self.waiting, before = deque(self.waiting), [], len(self._made)
        while parts:
            part = parts.popleft()
            if part.after and not (any if part.after_any else all)(map(self._runs, part.after)):
                self.waiting.append(part)
                continue
            keys = list(map(key_of, self._make(part)))
            enough = len(keys) if part.enough is None else min(part.enough, len(keys))
            self._made[part.role] = keys, enough
            for key in keys if part.followers else ():
                if part.followers and (leader := self._cluster.find("Pod", *key)):
                    self._made[key[1]] = [key], 1
                    parts.append(part.followers(leader))
        return len(self._made) > before

    def _runs(self, role: str) -> bool:
        keys, enough = self._made.get(role, ([], 1))
        pods = (self._cluster.find("Pod", *key) for key in keys)
        return sum(bool(pod and pod["spec"].get("nodeName")) for pod in pods) >= enough

    def _make(self, part: Part) -> list[Manifest]:
        """Gives all of its pods, old and new."""
        if not isinstance(part.source, Replicas):
            return [pod for child in part.source for pod in self._make_through(child)]
        pods = self._found[part.role]
        for pod in islice(self._more(part.source), max(part.source.wanted - len(pods), 0)):
            self._pods.create(pod)
            pods.append(pod)
        return pods

    def _more(self, replicas: Replicas) -> Iterator[Manifest]:
        for index in count():
            name = f"{replicas.prefix}-{index}"
            if not self._pods.exists(key_of(self.workload)[0], name):
                yield self._pod(replicas.template(index), name)

    def _make_through(self, child: Manifest) -> list[Manifest]:
        stored, spec = self._stored(child), child["spec"]
        if stored is None:
            if orphans := self._pods_of(child):  # the input has its pods, but not itself
                child["metadata"]["uid"] = controller_of(orphans[0]).get("uid")
            return self._fill(self._cluster.put(child))
        if all(controller_of(stored).get(f) == controller_of(child)[f] for f in ("kind", "name")):
            # Operators keep these two up to date. The rest stays as it was made.
            changes = {key: spec[key] for key in ("replicas", "suspend") if key in spec}
            return self._fill(self._cluster.merge(stored, {"spec": changes}))
        name = key_of(child)[1]
        pod = self._pod(spec["template"], f"{name}-{child['kind'].lower()}")
        message = f"its {child['kind']} cannot be made, as another is named {quote(name)}"
        self._pods.refused[key_of(pod)] = Refusal(pod, message)
        return [pod]

    def _pod(self, template: Manifest, name: str) -> Manifest:
        namespace, owners = key_of(self.workload)[0], owned_by(self.workload)
        return from_template("v1", "Pod", template, namespace, name, ownerReferences=owners)

    def _stored(self, manifest: Manifest) -> Manifest | None:
        group = manifest["apiVersion"].rpartition("/")[0]
        return self._cluster.find(manifest["kind"], *key_of(manifest), group)
