"""Which queue a pod is in, and which pods that may have changed for."""

from collections.abc import Callable
from itertools import count

from pyscheduler.framework import PODS, ApiObject, Handle, Pod
from pyscheduler.plugins.coscheduling import Coscheduling
from pyscheduler.plugins.coscheduling.groups import POD_GROUPS, GroupRef, PodGroup, group_of
from pyscheduler.plugins.fair_share.jobs import Order
from pyscheduler.plugins.fair_share.naming import (
    NON_PREEMPTIBLE,
    is_marked_non_preemptible,
    named_queue,
)
from pyscheduler.plugins.fair_share.objects import (
    CHARGED_AS,
    CHARGED_TO,
    QUEUE_RESOURCES,
    AnyQueue,
    respecified,
)
from pyscheduler.plugins.fair_share.tree import Queue, Tree
from pyscheduler.plugins.inter_pod_affinity.terms import NAMESPACES


class Membership:
    def __init__(self, handle: Handle, on_change: Callable[[], None]) -> None:
        self._handle, self._on_change = handle, on_change
        self._tree: Tree | None = None
        self._changed: dict[str, Pod | None] = {}
        self._relabelled: set[str] = set()
        """The namespaces that name another queue now."""
        self._arrivals: dict[str, int] = {}
        self._counter = count()
        self._as_started: dict[str, Pod] = {}
        """The bound pods whose labels or annotations have changed, as they were before."""
        self._members: dict[GroupRef, dict[str, Pod]] = {}

        self._queues = [handle.watch(each, self._queue_changed) for each in QUEUE_RESOURCES]
        self.pods = handle.watch(PODS, self._pod_changed)
        self._namespaces = handle.watch(NAMESPACES, self._namespace_changed)
        self._groups = [(r.group, handle.watch(r, self._group_changed)) for r in POD_GROUPS]

    @property
    def tree(self) -> Tree:
        """It is a new one whenever a Queue's spec has changed."""
        if self._tree is None:
            self._tree = Tree(queue for store in self._queues for queue in store.values())
        return self._tree

    def take_changes(self) -> dict[str, Pod | None]:
        """By UID, since the last call. A pod that has gone is None."""
        changed, self._changed = self._changed, {}
        if self._relabelled:
            changed |= {p.uid: p for p in self.pods.values() if p.namespace in self._relabelled}
            self._relabelled.clear()
        return changed

    def counts(self, pod: Pod) -> bool:
        """Whether it is in any queue. One that was charged stays so if its profile goes."""
        if pod.spec.scheduler_name in self._handle.enabled_in:
            return True
        as_started = self._as_started.get(pod.uid, pod)
        return bool(pod.spec.node_name) and CHARGED_TO in as_started.annotations

    def of_pending(self, pod: Pod) -> tuple[str, str]:
        """The queue that it names, and why it may not use that."""
        name = self._named_by(pod) or self.tree.default.name
        return name, self.tree.refusal(name, pod.namespace)

    def of_bound(self, pod: Pod) -> tuple[Queue, bool]:
        """Its queue, and whether it is not preemptible."""
        pod, queues = self._as_started.get(pod.uid, pod), self.tree.queues
        stamp = pod.annotations.get(CHARGED_TO, "")
        queue = queues.get(stamp)
        if not (queue and queue.lists(pod.namespace)):
            queue = queues.get(self._named_by(pod))
        if not (queue and queue.lists(pod.namespace)):
            queue = self.tree.default
        if stamp:
            return queue, pod.annotations.get(CHARGED_AS) == NON_PREEMPTIBLE
        return queue, is_marked_non_preemptible(pod) and bool(queue.guaranteed)

    def order_of(self, pod: Pod) -> Order:
        (sorter,) = self._handle.plugins_at("queueSort")
        if isinstance(sorter, Coscheduling):
            born = sorter.birth_of(pod)
        else:
            created = (self._group_of(pod) or pod).metadata.creation_timestamp
            born = created.timestamp() if created else 0
        return -pod.priority, born, self._arrivals.get(pod.uid, 0)

    def _named_by(self, pod: Pod) -> str:
        return (
            named_queue(pod)
            or named_queue(self._group_of(pod))
            or named_queue(self._namespaces.get(pod.namespace))
        )

    def _group_of(self, pod: Pod) -> PodGroup | None:
        if ref := group_of(pod):
            stores = (store for api_group, store in self._groups if api_group == ref.api_group)
            return next((store[ref.key] for store in stores if ref.key in store), None)
        return None

    def _mark(self, uid: str, pod: Pod | None) -> None:
        self._changed[uid] = pod
        self._on_change()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (ref := group_of(old)):
            del self._members[ref][old.uid]
            if not self._members[ref]:
                del self._members[ref]
        if new and (ref := group_of(new)):
            self._members.setdefault(ref, {})[new.uid] = new
        if old and not (new and new.uid == old.uid):
            self._as_started.pop(old.uid, None)
            del self._arrivals[old.uid]
            self._mark(old.uid, None)
        elif old and new and old.spec.node_name and _marks(old) != _marks(new):
            self._as_started.setdefault(old.uid, old)
        if new:
            self._arrivals.setdefault(new.uid, next(self._counter))
            self._mark(new.uid, new)

    def _queue_changed(self, old: AnyQueue | None, new: AnyQueue | None) -> None:
        if respecified(old, new):
            self._tree = None

    def _namespace_changed(self, old: ApiObject | None, new: ApiObject | None) -> None:
        if (namespace := new or old) and named_queue(old) != named_queue(new):
            self._relabelled.add(namespace.name)

    def _group_changed(self, old: PodGroup | None, new: PodGroup | None) -> None:
        group = new or old
        if group and not (old and new and named_queue(old) == named_queue(new)):
            for api_group in {each.group for each in POD_GROUPS}:
                for uid, pod in self._members.get(GroupRef(api_group, group.key), {}).items():
                    self._mark(uid, pod)


def _marks(pod: Pod) -> object:
    return pod.labels, pod.annotations
