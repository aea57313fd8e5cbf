"""When a finished pod ran, as the kubelet recorded it."""

from datetime import datetime
from typing import NamedTuple

from pyscheduler.framework import Fields, Pod
from pyscheduler.offline.world.memory_cluster import Manifest


class _Terminated(Fields):
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _State(Fields):
    terminated: _Terminated = _Terminated()


class _Container(Fields):
    state: _State = _State()
    last_state: _State = _State()
    restart_count: int = 0


class _Status(Fields):
    start_time: datetime | None = None
    container_statuses: tuple[_Container, ...] = ()
    init_container_statuses: tuple[_Container, ...] = ()


class _Spec(Fields):
    active_deadline_seconds: int | None = None


class PodRecord(Fields):
    """The fields that the scheduler's `Pod` lacks."""

    spec: _Spec = _Spec()
    status: _Status = _Status()


class PodRun(NamedTuple):
    """Times are in seconds since 1970."""

    pod: Pod
    created: float
    start: float
    end: float
    expected: float | None
    template: Manifest

    @property
    def has_failed(self) -> bool:
        return self.pod.status.phase == "Failed"


def span_of(record: PodRecord) -> tuple[float, float] | None:
    """From its first container's start to its last one's end, if both are known."""
    status = record.status
    containers = *status.init_container_statuses, *status.container_statuses
    lives = [state.terminated for each in containers for state in (each.last_state, each.state)]
    starts = _known(*(each.started_at for each in lives))
    if not starts or any(each.restart_count > 1 for each in containers):  # only two lives are kept
        starts += _known(status.start_time)
    ends = _known(*(each.finished_at for each in lives))
    return (min(starts), max(*ends, min(starts))) if starts and ends else None


def _known(*times: datetime | None) -> list[float]:
    """A container that could not be started has 1970 as its start."""
    return [time.timestamp() for time in times if time and time.year > 1970]
