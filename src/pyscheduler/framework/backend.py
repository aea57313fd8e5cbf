"""The small interfaces through which the engine and plugins reach the outside world.

`pyscheduler run` backs them with an API server; offline they are backed by memory.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Protocol, TypeVar

from msgspec import Struct

from pyscheduler.config import Extender
from pyscheduler.model import HasMetadata, Pod, Resource

T = TypeVar("T", bound=HasMetadata)
T_contra = TypeVar("T_contra", bound=HasMetadata, contravariant=True)

PatchType = Literal["merge", "strategic"]


class ApiError(Exception):
    """A request failed. `code` is the HTTP status, or 0 if there was no reply."""

    def __init__(self, code: int, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason


class Clock(Protocol):
    def monotonic(self) -> float:
        """Seconds from an arbitrary start. It runs at the pace of the event loop's timers."""

    def now(self) -> datetime:
        """The time of day in UTC, for timestamps in API objects."""


class Api(Protocol):
    """Reads and writes of single objects. Each method raises `ApiError` on failure."""

    async def bind(
        self, pod: Pod, node_name: str, annotations: Mapping[str, str] | None = None
    ) -> None:
        """Post the Binding, repeating it until the answer is definite. The pod gets `annotations`.

        `ApiError` therefore means that the pod is known not to be on `node_name`.
        """

    async def check_binding(self, pod: Pod, node_name: str) -> None:
        """Post the Binding as a dry run, to learn whether admission would refuse it."""

    async def get(self, resource: Resource[T], namespace: str, name: str) -> T: ...

    async def get_all(self, resource: Resource[T]) -> list[T]:
        """All objects of a resource, in one request."""

    async def create(self, resource: Resource[T], manifest: Mapping[str, Any]) -> T:
        """The manifest's metadata gives the name and the namespace."""

    async def patch(
        self,
        resource: Resource[T],
        namespace: str,
        name: str,
        patch: Mapping[str, Any],
        *,
        subresource: str = "",
        patch_type: PatchType = "merge",
    ) -> T:
        """Patch an object. A `uid` or `resourceVersion` in its metadata is a precondition."""

    async def delete(self, resource: Resource[T], namespace: str, name: str, *, uid: str) -> None:
        """Delete the object with that UID, with its default grace period."""

    async def evict(self, pod: Pod) -> None:
        """Delete a pod through the Eviction API, which refuses to break a disruption budget."""


class PodEvent(Struct, frozen=True):
    """A Kubernetes Event about a pod, as `kubectl describe` shows it."""

    pod: Pod
    controller: str
    type: Literal["Normal", "Warning"]
    reason: str
    action: str
    note: str
    related: Pod | None = None


class PendingStatus(Struct, frozen=True):
    """What the status of a pod that stays pending should say."""

    pod: Pod
    reason: str = ""
    """Of the condition `PodScheduled=False`. If empty, the condition is left as it is."""
    message: str = ""
    nominated_node_name: str | None = None
    """None leaves the nomination as it is, and the empty string clears it."""
    is_binding: bool = False
    """The pod is on its way to that node, so the patch is needed only if that takes a while."""


class Reporter(Protocol):
    """Writes that no cycle waits for. They go out behind Bindings."""

    def record_event(self, event: PodEvent) -> None: ...

    def report_status(self, status: PendingStatus) -> None:
        """Patch the pod's status if it differs. The patch never lands on a bound pod."""

    @property
    def has_room(self) -> bool:
        """False while writes are backed up. No cycle starts then."""

    @property
    def backed_up_namespaces(self) -> Set[str]:
        """Those whose own Bindings hang or fail, and have piled up. Only their pods wait."""

    def forget(self, pod: Pod) -> None:
        """It is no longer pending, so what was said of it will not be repeated."""


class Sink(Protocol[T_contra]):
    """Receives one resource's changes, in order, on the scheduler's event loop."""

    def changed(self, old: T_contra | None, new: T_contra | None) -> None:
        """An add has no `old` and a deletion has no `new`. In an update, both have one UID."""

    def synced(self) -> None:
        """Called once, after the objects that existed at the start have been delivered."""


@dataclass(frozen=True, slots=True)
class HttpRequest:
    url: str = field(repr=False)
    token: str = field(repr=False)
    ca_file: str
    insecure: bool
    timeout: float


class Subscription(Protocol):
    def close(self) -> None: ...


class Source(Protocol):
    def watch(self, resource: Resource[T], sink: Sink[T]) -> Subscription:
        """Deliver all objects of `resource`, then their changes. One not served has none."""


class ExtenderError(Exception):
    """A call failed. `code` is the HTTP status, or 0 if there was no whole reply."""

    def __init__(self, message: str, *, code: int = 0, sent: bool = True) -> None:
        super().__init__(message)
        self.code = code
        self.sent = sent
        """False only if the extender is sure not to have seen the request."""


class NotLeader(ExtenderError):
    def __init__(self) -> None:
        super().__init__("not sent, since this replica is not the leader", sent=False)


class ExtenderConnection(Protocol):
    async def post(self, path: str, body: bytes, *, binds: bool) -> bytes:
        """The body of a 200 reply, within `httpTimeout`. Raises `ExtenderError`."""

    def close(self) -> None: ...


class ExtenderTransport(Protocol):
    @property
    def may_bind(self) -> bool:
        """If not, the Bind plugins take the place of an extender's bind verb."""

    def connect(self, extender: Extender) -> ExtenderConnection:
        """Nothing is sent yet. Raises `ExtenderError` if its TLS settings cannot be used."""
