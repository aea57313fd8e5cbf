"""Pods that have succeeded. They hold no room, but still count as members of their gangs."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from pyscheduler.model.meta import Fields, ObjectMeta, Resource
from pyscheduler.model.pod import Pod


class _Terminated(Fields):
    finished_at: datetime | None = None


class _State(Fields):
    terminated: _Terminated = _Terminated()


class _Container(Fields):
    state: _State = _State()


class _Status(Fields):
    container_statuses: tuple[_Container, ...] = ()


class _Ending(Fields):
    status: _Status = _Status()


class SucceededPod(NamedTuple):
    pod: Pod
    finished: datetime | None

    @property
    def metadata(self) -> ObjectMeta:
        return self.pod.metadata


def _decode(json: bytes) -> SucceededPod:
    containers = msgspec.json.decode(json, type=_Ending).status.container_statuses
    ends = filter(None, (each.state.terminated.finished_at for each in containers))
    return SucceededPod(Pod(json), max(ends, default=None))


SUCCEEDED_PODS = Resource(
    "v1",
    "Pod",
    "pods",
    _decode,
    field_selector="status.phase=Succeeded",
    event_label="SucceededPod",
)
