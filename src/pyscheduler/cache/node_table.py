"""The node table: a row per node, with no gaps."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pyscheduler.cache.arrays import Columns
from pyscheduler.cache.categories import CategoryColumn
from pyscheduler.cache.node_info import NodeInfo
from pyscheduler.cache.touches import Touches
from pyscheduler.cache.usage_memos import UsageMemos
from pyscheduler.model import Node, Pod

T = TypeVar("T")
V = TypeVar("V", bound=Hashable)

# A memo is about an int64 per node, so this bounds them all at about 16 KiB per node.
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
        self._requested = Columns()
        self._unwritten: set[NodeInfo] | None = set()
        """The nodes that have pods, until `requested` is first read."""
        self.images: dict[str, ImageState] = {}
        self.label_keys = Counter[str]()
        """How many nodes have each label."""
        self.layout = 0
        """Changes whenever a row is added or removed."""
        self.categories: dict[Hashable, CategoryColumn[Any]] = {}
        self._memos: dict[Hashable, Any] = {}
        self.touches = Touches()
        self.usage_memos = UsageMemos(self.touches)

    @property
    def requested(self) -> Columns:
        """Kept current only once it has been read, which saves a first list most of its writes."""
        if self._unwritten is not None:
            unwritten, self._unwritten = self._unwritten, None
            for info in unwritten:
                self._write_requested(info, info.charged)
        return self._requested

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
            withdrawn = dict.fromkeys(old.allocatable if old else (), 0)
            self.allocatable.write(info.row, withdrawn | node.allocatable)
            self._replace_label_keys(old.labels if old else (), node.labels)
            if old is None or old.status.images != node.status.images:
                self._replace_images(node.name, old, node)
            self._invalidate(info.row)
        return info

    def remove_node(self, info: NodeInfo) -> None:
        row, last = info.row, self.infos.pop()
        self._invalidate(row, last.row)
        for each in (info, last):
            self.allocatable.write(each.row, dict.fromkeys(each.node.allocatable, 0))
            self.requested.write(each.row, dict.fromkeys(each.charged, 0))
        if last is not info:
            self.infos[row], last.row = last, row
            self.allocatable.write(row, last.node.allocatable)
            self._write_requested(last, last.charged)
        self.allocatable.resize(len(self.infos))
        self.requested.resize(len(self.infos))
        self._replace_label_keys(info.labels, ())
        self._replace_images(info.name, info.node, None)
        self.layout += 1
        info.row = -1
        self._drop_if_unused(info)

    def add_pod(self, pod: Pod, amounts: Mapping[str, int]) -> NodeInfo:
        info = self._info(pod.spec.node_name)
        info.add_pod(pod, amounts)
        self._write_requested(info, amounts)
        return info

    def remove_pod(self, pod: Pod, amounts: Mapping[str, int]) -> None:
        info = self.by_name[pod.spec.node_name]
        info.remove_pod(pod, amounts)
        self._write_requested(info, amounts)
        self._drop_if_unused(info)

    def column(self, key: Hashable, value_of: Callable[[Node], V | None]) -> CategoryColumn[V]:
        column = self.categories.get(key)
        if column is None:
            column = self.categories[key] = CategoryColumn(value_of, len(self.infos))
        return column

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, remembered until any node changes, and for a minute at most."""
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
        self._memos.clear()  # their keys are parts of pods, which may be huge and long gone
        self.usage_memos.clear()
        self.allocatable.compact()
        self._requested.compact()

    def _info(self, name: str) -> NodeInfo:
        info = self.by_name.get(name)
        if info is None:
            info = self.by_name[name] = NodeInfo(name)
        return info

    def _append(self, info: NodeInfo) -> None:
        info.row = len(self.infos)
        self.infos.append(info)
        self.allocatable.resize(len(self.infos))
        self._requested.resize(len(self.infos))
        self._write_requested(info, info.charged)
        self.layout += 1

    def _drop_if_unused(self, info: NodeInfo) -> None:
        if info.row < 0 and not info.pods:
            del self.by_name[info.name]

    def _write_requested(self, info: NodeInfo, names: Iterable[str]) -> None:
        if info.row < 0:
            return
        self.touches.add(info.row)
        if self._unwritten is not None:
            self._unwritten.add(info)
            return
        amounts = {}
        for name in names:
            amount = info.charged.get(name, 0)
            amounts[name] = amount if amount < _MAX_COLUMN_VALUE else _MAX_COLUMN_VALUE
        self._requested.write(info.row, amounts)

    def _replace_label_keys(self, old: Iterable[str], new: Iterable[str]) -> None:
        self.label_keys.update(iter(new))
        for key in old:
            self.label_keys[key] -= 1
            if not self.label_keys[key]:
                del self.label_keys[key]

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
