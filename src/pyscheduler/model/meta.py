"""What all API objects share, and how a kind of object is addressed and decoded."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from typing import Any, Generic, Protocol, Self, TypeVar, dataclass_transform

import msgspec


# The decorator tells type checkers what msgspec does anyway: subclasses are frozen too.
@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Fields(msgspec.Struct, rename="camel", frozen=True, kw_only=True, gc=False):
    """Part of an API object. Only the declared fields are decoded; others are skipped.

    Declare enumerations as `str`, so that a value from a newer server still decodes.
    """


class OwnerReference(Fields):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class ObjectMeta(Fields):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class HasMetadata(Protocol):
    @property
    def metadata(self) -> ObjectMeta: ...


class ApiObject(Fields):
    """A whole API object. Subclass it with the fields that you read."""

    metadata: ObjectMeta

    @classmethod
    def from_json(cls, raw: bytes) -> Self:
        decoded: Self = _decoder(cls).decode(raw)
        return decoded

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations

    @property
    def key(self) -> str:
        return object_key(self.metadata.namespace, self.metadata.name)


@lru_cache(maxsize=256)  # bounded, as each reload brings new classes
def _decoder(kind: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def object_key(namespace: str, name: str) -> str:
    """`namespace/name`, or the bare name of a cluster-scoped object."""
    return f"{namespace}/{name}" if namespace else name


T_co = TypeVar("T_co", bound=HasMetadata, covariant=True)


_NAME = re.compile(r"[\w.:-]*", re.ASCII)


class LabelQuery(Protocol):
    def matches(self, labels: Mapping[str, str]) -> bool: ...

    def as_query(self) -> str: ...


@dataclass(frozen=True)
class Resource(Generic[T_co]):
    """A kind of API object: where it is served, and how its JSON becomes a Python object."""

    api_version: str
    kind: str
    plural: str
    decode: Callable[[bytes], T_co] = field(repr=False)
    namespaced: bool = True
    field_selector: str = ""
    event_label: str = ""
    """Its name in the `event` label of metrics, when that is not `plural.version.group`."""
    namespace: str = ""
    """If set, lists and watches are of this namespace alone."""
    label_selector: LabelQuery | None = None
    narrows: "Resource[Any] | None" = field(default=None, repr=False)
    """The resource that this is a part of, under whose name its changes are announced."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def label(self) -> str:
        if self.event_label:
            return self.event_label
        group, _, version = self.api_version.rpartition("/")
        return f"{self.plural}.{version}.{group}" if group else self.kind

    def narrowed(self, namespace: str, name: str, labels: LabelQuery | None) -> "Resource[T_co]":
        """Raises `ValueError` if the API cannot be asked for that."""
        if namespace and not self.namespaced:
            raise ValueError(f"{self.plural} are in no namespace")
        if not _NAME.fullmatch(namespace + name):
            raise ValueError(f"{namespace!r}, {name!r} names no {self.kind}")
        fields = ",".join(filter(None, [name and f"metadata.name={name}", self.field_selector]))
        part = replace(
            self, namespace=namespace, field_selector=fields, label_selector=labels, narrows=self
        )
        _ = part.selectors  # so that a bad selector fails here, and not in the informer
        return part

    @property
    def selectors(self) -> dict[str, str]:
        """As the parameters of a list or a watch."""
        labels = self.label_selector.as_query() if self.label_selector else ""
        return {"fieldSelector": self.field_selector, "labelSelector": labels}

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        root = f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"
        scope = f"/namespaces/{namespace}" if namespace and self.namespaced else ""
        tail = "".join(f"/{part}" for part in (name, subresource) if part)
        return f"{root}{scope}/{self.plural}{tail}"
