"""What pods hold beyond their nodes, such as volumes, devices and NUMA zones.

Plugins keep it in ledgers, and say here how to let go of it. So a plan that removes a pod frees
all that the pod holds, and a rollback restores it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from pyscheduler.cache.journal import Journal
from pyscheduler.framework import Ledger


class _Reservation(NamedTuple):
    release: Callable[[], object]
    until_bound: bool


class Reservations:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.by_owner: Ledger[str, tuple[_Reservation, ...]] = Ledger(journal)
        self._ledgers: WeakValueDictionary[tuple[str, str], Ledger[Any, Any]]
        self._ledgers = WeakValueDictionary()

    def ledger(self, plugin: str, name: str) -> Ledger[Any, Any]:
        """One lasts as long as an instance of its plugin has it."""
        return self._ledgers.setdefault((plugin, name), Ledger(self._journal))

    def add(self, uid: str, release: Callable[[], object], until_bound: bool) -> None:
        self.by_owner[uid] = (*self.by_owner.get(uid, ()), _Reservation(release, until_bound))

    def release(self, uid: str, *, as_bound: bool = False) -> None:
        if uid not in self.by_owner:
            return
        held = self.by_owner.pop(uid)
        if lasting := tuple(each for each in held if as_bound and not each.until_bound):
            self.by_owner[uid] = lasting
        for each in held:
            if each not in lasting:
                each.release()
