"""Typed API objects, quantities and selectors."""

from pyscheduler.model.meta import ApiObject, Fields, HasMetadata, ObjectMeta, Resource, object_key
from pyscheduler.model.node import NODES, Node
from pyscheduler.model.pod import PODS, Pod

__all__ = [
    "NODES",
    "PODS",
    "ApiObject",
    "Fields",
    "HasMetadata",
    "Node",
    "ObjectMeta",
    "Pod",
    "Resource",
    "object_key",
]
