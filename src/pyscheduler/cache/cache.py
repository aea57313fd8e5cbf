"""The scheduler's picture of the cluster.

A pod that holds room is in one of three states, and its UID is its identity:

                  nominate                 assume                 set_pod
    (pending) ───────────────► nominated ─────────► assumed ───────────────► bound
        │ ▲                        │                 ▲  │                     ▲ │
        │ └────────────────────────┘                 │  │ remove              │ │ remove
        │            remove                          │  ▼ ("forget")          │ ▼
        ├────────────────────────────────────────────┘ (pending or gone)      │ (gone)
        └─────────────────────────────────────────────────────────────────────┘
                               set_pod, for another scheduler's pod

Assumed and bound pods are *placed*: they are charged to their node, even while that node does
not exist. A nominated pod is charged only in views that ask for it. Nothing here expires.
"""

from collections.abc import Iterable
from enum import Enum
from functools import partial

from msgspec import Struct

from pyscheduler.cache.journal import Journal
from pyscheduler.cache.node_info import NodeInfo, charges
from pyscheduler.cache.node_table import NodeTable
from pyscheduler.cache.pod_sets import PodSet, PodSets
from pyscheduler.cache.pod_table import PodTable
from pyscheduler.cache.view import Nodes, Pods
from pyscheduler.model import Node, Pod
from pyscheduler.model.caching import empty_brief_caches


class PodState(Enum):
    NOMINATED = "nominated"
    ASSUMED = "assumed"
    BOUND = "bound"


class Entry(Struct, frozen=True):
    pod: Pod
    """With `spec.node_name` set to the node where it holds room."""
    state: PodState


class Cache:
    def __init__(self) -> None:
        self.node_table = NodeTable()
        self.pod_table = PodTable()
        self.pod_sets = PodSets(self.node_table, self.pod_table)
        self.journal = Journal()
        self.nodes = Nodes(self.node_table, self.pod_table)
        self.assumed: set[str] = set()
        self.nominated: dict[str, dict[str, Pod]] = {}
        """Node name → UID → pod."""
        self._nominees = PodSet(self.node_table, self.pod_table)

    def set_node(self, node: Node) -> None:
        is_new = self.node_table.get(node.name) is None
        info = self.node_table.set_node(node)
        if is_new:
            self._write_rows(info)

    def remove_node(self, name: str) -> None:
        if info := self.node_table.get(name):
            last = self.node_table.infos[-1]
            self.node_table.remove_node(info)
            self._write_rows(last)
            self._write_rows(info)

    def entry(self, uid: str) -> Entry | None:
        slot = self.pod_table.slot_of.get(uid)
        if slot is None:
            return None
        if slot not in self.pod_table.homes:
            return Entry(self.pod_table.pods[slot], PodState.NOMINATED)
        state = PodState.ASSUMED if uid in self.assumed else PodState.BOUND
        return Entry(self.pod_table.pods[slot], state)

    def set_pod(self, pod: Pod) -> Entry | None:
        """Record a pod that the API server says is bound. Like `assume`, returns what it was."""
        return self._put(pod.uid, Entry(pod, PodState.BOUND))

    def assume(self, pod: Pod, node_name: str) -> Entry | None:
        return self._put(pod.uid, Entry(pod.placed_on(node_name), PodState.ASSUMED))

    def nominate(self, pod: Pod, node_name: str) -> None:
        self._put(pod.uid, Entry(pod.placed_on(node_name), PodState.NOMINATED))

    def remove(self, uid: str) -> None:
        self._put(uid, None)

    def set_evicting(self, uid: str, evicting: bool) -> None:
        self.pod_table.set_evicting(uid, evicting)
        self.touch(uid)

    def set_overdue(self, uid: str) -> None:
        self.pod_table.overdue.add(uid)
        self.touch(uid)

    def touch(self, uid: str) -> None:
        """Tell the indexes that the pod holds its room on other terms."""
        if (slot := self.pod_table.slot_of.get(uid)) is not None:
            for index in self.pod_sets.indexes:
                index.touch(self.pod_table.pods[slot], slot)

    def nominated_node(self, uid: str) -> str:
        entry = self.entry(uid) if self.nominated else None
        return entry.pod.spec.node_name if entry and entry.state is PodState.NOMINATED else ""

    def nominees(self) -> Pods:
        """Those whose node exists."""
        slots = self._nominees.slot_array()
        return Pods(self.pod_table, slots[self.pod_table.row[slots] >= 0])

    def pods(self, uids: Iterable[str]) -> Pods:
        """Those of these pods that hold room."""
        return Pods(self.pod_table, self.pod_table.slots_of(uids))

    def evict_unused(self) -> None:
        """Drop the columns and counts that nothing has read since the last call, a minute ago."""
        self.node_table.evict_unused()
        self.pod_table.charges.compact()
        self.pod_sets.evict_unused()
        empty_brief_caches()

    def _put(self, uid: str, new: Entry | None) -> Entry | None:
        """Every change to a pod comes through here."""
        old = self.entry(uid)
        if self.journal.recording:
            self.journal.record(partial(self._put, uid, old))
        if old is not None and new is not None and _holds_the_same(old, new):
            self._replace(old.pod, new.pod, new.state)
            return old
        if old is not None:
            self._unlink(old.pod, old.state)
        if new is not None:
            self._link(new.pod, new.state)
        return old

    def _replace(self, old: Pod, pod: Pod, state: PodState) -> None:
        """The short way for most updates: a Binding confirmed, a new status, a deletion begun."""
        slot = self.pod_table.replace(pod)
        self.pod_table.homes[slot].replace_pod(pod)
        self.pod_sets.replace(old, pod, slot)
        if state is PodState.ASSUMED:
            self.assumed.add(pod.uid)
        else:
            self.assumed.discard(pod.uid)

    def _link(self, pod: Pod, state: PodState) -> None:
        amounts = charges(pod)
        if state is PodState.NOMINATED:
            self.nominated.setdefault(pod.spec.node_name, {})[pod.uid] = pod
            info = self.node_table.get(pod.spec.node_name)
            slot = self.pod_table.add(pod, amounts, info.row if info else -1, home=None)
            self._nominees.update(slot, +1)
        else:
            home = self.node_table.add_pod(pod, amounts)
            slot = self.pod_table.add(pod, amounts, home.row, home)
            if state is PodState.ASSUMED:
                self.assumed.add(pod.uid)
        self.pod_sets.update(pod, slot, +1)

    def _unlink(self, pod: Pod, state: PodState) -> None:
        slot, amounts = self.pod_table.slot_of[pod.uid], charges(pod)
        self.pod_sets.update(pod, slot, -1)
        self.pod_table.remove(pod.uid, amounts)
        if state is PodState.NOMINATED:
            del self.nominated[pod.spec.node_name][pod.uid]
            if not self.nominated[pod.spec.node_name]:
                del self.nominated[pod.spec.node_name]
            self._nominees.update(slot, -1)
        else:
            self.node_table.remove_pod(pod, amounts)
            self.assumed.discard(pod.uid)

    def _write_rows(self, info: NodeInfo) -> None:
        for pod in (*info.pods, *self.nominated.get(info.name, {}).values()):
            self.pod_table.row[self.pod_table.slot_of[pod.uid]] = info.row


def _holds_the_same(before: Entry, after: Entry) -> bool:
    """Whether a placed pod's node and charges are unchanged."""
    old, new = before.pod, after.pod
    return (
        PodState.NOMINATED not in (before.state, after.state)
        and old.spec.node_name == new.spec.node_name
        and old.requests == new.requests
        and old.non_zero_requests == new.non_zero_requests
    )
