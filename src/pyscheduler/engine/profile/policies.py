"""The policy that holds for the whole scheduler, whichever profile enables its plugin."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import permutations
from typing import Any, TypeVar

from pyscheduler.engine.errors import PluginError
from pyscheduler.engine.profile.hooks import Hook
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.engine.state.room import RoomRule
from pyscheduler.framework import Gang, Guarantees, HeldRoom, Mask, Pod, Workload
from pyscheduler.queue import TurnPolicy
from pyscheduler.telemetry.logs import get_logger

log = get_logger()

R = TypeVar("R")
Guard = Hook[Mask | Guarantees | None]


class Policies:
    def __init__(self, profiles: Mapping[str, Profile]) -> None:
        every = profiles.values()
        for profile, other in permutations(every, 2):
            profile.borrow_triggers(other)
        self.guards: list[Guard] = _once_each(p.guards for p in every)
        self.vetoes: list[Hook[bool]] = _once_each(p.vetoes for p in every)
        self.objections_to_moves: list[Hook[str]] = _once_each(p.objections_to_moves for p in every)
        self.room_rules: list[RoomRule] = [
            partial(_room_kept, hook) for hook in _once_each(p.room_rules for p in every)
        ]
        self.room_listeners = [partial(_tell, hook) for p in every for hook in p.room_freed]
        self._readers = _once_each(p.read_gang for p in every)
        # A pod's own profile first, since the args may differ.
        self._own_readers = {p.name: _once_each([p.read_gang, self._readers]) for p in every}
        self.read_gang = self._read_gang if self._readers else None
        self.turns = next((_turns_of(p) for p in every if p.queue_name_of and p.next_turn), None)

    def _read_gang(self, pod: Pod) -> Gang | None:
        for hook in self._own_readers.get(pod.spec.scheduler_name, self._readers):
            if gang := hook.ask(pod):
                return gang
        return None


def _once_each(hooks: Iterable[list[Hook[R]]]) -> list[Hook[R]]:
    first: dict[str, Hook[R]] = {}
    for of_one_profile in hooks:
        for hook in of_one_profile:
            first.setdefault(hook.plugin, hook)
    return list(first.values())


def _room_kept(hook: Hook[Mask | None], workload: Workload, held: HeldRoom) -> Mask:
    kept = hook.ask(workload, held)
    if kept is None:
        return held.kept
    hook.check_length(len(held.pods), kept)
    return kept


def _tell(hook: Hook[None], pod: Pod) -> None:
    if status := hook.call(pod):
        hook.log_error(pod, status)


def _turns_of(profile: Profile) -> TurnPolicy:
    return TurnPolicy(
        _first_or(profile.queue_name_of, ""),
        _first_or(profile.next_turn, ""),
        _first_or(profile.order_in_queue, ()),
    )


def _first_or(hooks: list[Hook[R]], nothing: R) -> Callable[[Any], R]:
    """The queue goes on in its usual order if such a hook fails."""

    def ask(subject: Any) -> R:
        try:
            return hooks[0].ask(subject) if hooks else nothing
        except PluginError as error:
            log.error("Plugin failed", plugin=hooks[0].plugin, err=str(error))
            return nothing

    return ask
