"""The node table: a row per node, with no gaps."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pyscheduler.cache.arrays import Columns
from pyscheduler.cache.categories import CategoryColumn
from pyscheduler.cache.node_info import NodeInfo, charges
from pyscheduler.cache.usage_memos import UsageMemos
from pyscheduler.model import Node, Pod

T = TypeVar("T")
V = TypeVar("V", bound=Hashable)

# A memo is at most an int64 per node, so this bounds them all at 16 KiB per node.
_MAX_MEMOS = 2048
_MAX_COLUMN_VALUE = 2**62


@dataclass(slots=True)
class ImageState:
    size: int
    """As the first node to hold it reported."""
    holders: set[str] = field(default_factory=set)


class NodeTable:
    """Removing a node moves the last row into its place, so rows last only as long as a cycle."""

    def __init__(self) -> None:
        self.infos: list[NodeInfo] = []
        self.by_name: dict[str, NodeInfo] = {}
        """Also holds, with row -1, the nodes that only pods speak of."""
        self.allocatable = Columns()
        self.requested = Columns()
        self.images: dict[str, ImageState] = {}
        self.layout = 0
        """Changes whenever a row is added or removed."""
        self.categories: dict[Hashable, CategoryColumn[Any]] = {}
        self._memos: dict[Hashable, Any] = {}
        self.usage_memos = UsageMemos()

    def get(self, name: str) -> NodeInfo | None:
        info = self.by_name.get(name)
        return info if info is not None and info.row >= 0 else None

    def set_node(self, node: Node) -> NodeInfo:
        info = self._info(node.name)
        old = info.node if info.row >= 0 else None
        if old is None:
            self._append(info)
        info.node, info.labels = node, node.labels
        if old is None or _differs(old, node):
            for name in {*node.allocatable, *(old.allocatable if old else ())}:
                self.allocatable.set(name, info.row, node.allocatable.get(name, 0))
            if old is None or old.status.images != node.status.images:
                self._replace_images(node.name, old, node)
            self._invalidate(info.row)
        return info

    def remove_node(self, info: NodeInfo) -> None:
        row, last = info.row, self.infos.pop()
        self._invalidate(row, last.row)
        if last is not info:
            self.infos[row], last.row = last, row
        self.allocatable.remove_row(row)
        self.requested.remove_row(row)
        self._replace_images(info.name, info.node, None)
        self.layout += 1
        info.row = -1
        self._drop_if_unused(info)

    def add_pod(self, pod: Pod) -> NodeInfo:
        info = self._info(pod.spec.node_name)
        info.add_pod(pod)
        self._write_requested(info, pod)
        return info

    def remove_pod(self, pod: Pod) -> None:
        info = self.by_name[pod.spec.node_name]
        info.remove_pod(pod)
        self._write_requested(info, pod)
        self._drop_if_unused(info)

    def column(self, key: Hashable, value_of: Callable[[Node], V | None]) -> CategoryColumn[V]:
        column = self.categories.get(key)
        if column is None:
            column = self.categories[key] = CategoryColumn(value_of, len(self.infos))
        return column

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, remembered until any node changes."""
        try:
            value: T = self._memos[key]
        except KeyError:
            value = compute()
            if len(self._memos) >= _MAX_MEMOS:
                del self._memos[next(iter(self._memos))]
            self._memos[key] = value
        return value

    def evict_unused(self) -> None:
        self.categories = {key: column for key, column in self.categories.items() if column.used}
        for column in self.categories.values():
            column.used = False

    def _info(self, name: str) -> NodeInfo:
        info = self.by_name.get(name)
        if info is None:
            info = self.by_name[name] = NodeInfo(name)
        return info

    def _append(self, info: NodeInfo) -> None:
        info.row = len(self.infos)
        self.infos.append(info)
        self.allocatable.append_row()
        self.requested.append_row()
        for name, amount in info.charged.items():
            self.requested.set(name, info.row, min(amount, _MAX_COLUMN_VALUE))
        self.layout += 1

    def _drop_if_unused(self, info: NodeInfo) -> None:
        if info.row < 0 and not info.pods:
            del self.by_name[info.name]

    def _write_requested(self, info: NodeInfo, pod: Pod) -> None:
        if info.row >= 0:
            self.usage_memos.touch(info.row)
            for name in charges(pod):
                self.requested.set(name, info.row, min(info.charged[name], _MAX_COLUMN_VALUE))

    def _invalidate(self, *rows: int) -> None:
        self._memos.clear()
        self.usage_memos.clear()
        for column in self.categories.values():
            for row in rows:
                column.invalidate(row)

    def _replace_images(self, node_name: str, old: Node | None, new: Node | None) -> None:
        for name in image_sizes(old):
            self.images[name].holders.remove(node_name)
            if not self.images[name].holders:
                del self.images[name]
        for name, size in image_sizes(new).items():
            self.images.setdefault(name, ImageState(size)).holders.add(node_name)


def image_sizes(node: Node | None) -> dict[str, int]:
    images = reversed(node.status.images) if node else ()
    return {name: image.size_bytes for image in images for name in image.names or ()}


def _differs(old: Node, new: Node) -> bool:
    """False for a heartbeat, which touches only fields that are not decoded."""
    return (
        old.labels != new.labels
        or old.annotations != new.annotations
        or old.spec != new.spec
        or old.status != new.status
    )
