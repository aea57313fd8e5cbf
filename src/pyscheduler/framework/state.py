"""What plugins remember during one attempt to schedule one pod."""

import copy
from collections.abc import Hashable
from typing import Any

from pyscheduler.framework.policy import Workload

NO_PREEMPTION = "no preemption"
"""A key of the cycle state, for a plugin that needs this attempt to evict no one."""

BINDING_ANNOTATIONS = "binding annotations"
"""A key of the cycle state, for a dict of annotations that the pod is to get with its Binding."""


class CycleState(dict[Hashable, Any]):
    """A dict that all plugins share, from PreFilter to PostBind. `self` makes a safe key."""

    __slots__ = ("skipped_filters", "workload")

    def __init__(self) -> None:
        super().__init__()
        self.skipped_filters: set[str] = set()
        """The plugins whose PreFilter returned Skip."""
        self.workload: Workload | None = None
        """Set if the pod is part of a plan that checks `limits` itself, for all its pods."""

    def clone(self) -> "CycleState":
        """A copy for `add_pod` and `remove_pod` to change.

        A value is copied by its own `clone()` if it has one, and otherwise one level deep.
        """
        clone = CycleState()
        clone.skipped_filters, clone.workload = self.skipped_filters, self.workload
        for key, value in self.items():
            clone[key] = value.clone() if hasattr(value, "clone") else copy.copy(value)
        return clone
