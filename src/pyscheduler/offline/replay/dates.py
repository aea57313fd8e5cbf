"""Puts the input at the moment of the first job, so that the clock shows the trace's own times."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import msgspec

from pyscheduler.offline.manifests.inputs import Inputs
from pyscheduler.offline.replay.job import Trace
from pyscheduler.offline.simulate.clock import just_after
from pyscheduler.offline.world.memory_cluster import Manifest

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_A_MONDAY = datetime(2024, 1, 1, tzinfo=UTC)
_UNIX_TIMES_FROM = 1e9  # 2001
_TIMES = {"metadata": "creationTimestamp", "status": "startTime"}


def first_submission(trace: Trace) -> datetime:
    seconds = min(job.submitted for job in trace.jobs)
    zero = trace.origin or (_UNIX_EPOCH if seconds >= _UNIX_TIMES_FROM else _A_MONDAY)
    return zero + timedelta(seconds=seconds)


def moved_to_the_start(trace: Trace, inputs: Inputs) -> Inputs:
    """Its objects are then as old as they were when it was made, unless the trace is later."""
    time = first_submission(trace)
    offset = time - just_after([*inputs.objects, *inputs.pods], _UNIX_EPOCH)
    if trace.origin and offset > timedelta(0):
        return inputs

    def moved(manifest: Manifest) -> Manifest:
        for part, field in _TIMES.items():
            if stated := manifest.get(part, {}).get(field):
                seconds = msgspec.convert(stated, datetime).timestamp() + offset.total_seconds()
                later = _UNIX_EPOCH + timedelta(seconds=min(max(seconds, 0), time.timestamp() - 1))
                manifest = manifest | {part: manifest[part] | {field: later.isoformat()}}
        return manifest

    return replace(inputs, objects=[*map(moved, inputs.objects)], pods=[*map(moved, inputs.pods)])
