"""Retries the pods that ask for a resource when a plugin begins to supply it.

It was NodeResourcesFit that rejected them, and it cannot have a hint for this: which objects a
supply comes from is known only to the supplier, and a profile without one must not watch them.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from pyscheduler.engine.errors import PluginError
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.engine.state.inbox import Inbox
from pyscheduler.engine.state.pending import PendingPods
from pyscheduler.queue import SchedulingQueue


@dataclass
class NewSupplies:
    profiles: Mapping[str, Profile]
    pending: PendingPods
    queue: SchedulingQueue
    inbox: Inbox
    _known: dict[str, set[str]] = field(default_factory=dict)
    """By profile."""
    _is_due: bool = False

    def check_soon(self) -> None:
        """Once for a run of changes, most of which are to claims."""
        if not self._is_due:
            self._is_due = True
            self.inbox.put(self._check)

    def _check(self) -> None:
        self._is_due = False
        for name, profile in self.profiles.items():
            with suppress(PluginError):  # the pods whose attempts it fails will show it
                supplied, known = profile.supplied_resources.keys(), self._known.get(name, set())
                if supplied != known:
                    self._known[name] = set(supplied)
                    self._retry(name, supplied - known)

    def _retry(self, profile_name: str, resources: set[str]) -> None:
        self.queue.activate(
            pod.uid
            for pod in self.pending.values()
            if pod.spec.scheduler_name == profile_name and not resources.isdisjoint(pod.requests)
        )
