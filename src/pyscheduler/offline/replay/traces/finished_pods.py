"""Reads jobs from the pods that ran them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import msgspec

from pyscheduler.config.errors import Location, quote
from pyscheduler.framework import Duration, Pod
from pyscheduler.offline.manifests.documents import File
from pyscheduler.offline.replay.job import Job, Trace
from pyscheduler.offline.replay.traces import limits
from pyscheduler.offline.replay.traces.errors import TraceError
from pyscheduler.offline.replay.traces.gangs import Attempt, Family, attempts_of, family_of
from pyscheduler.offline.replay.traces.names import label_key, queue_name
from pyscheduler.offline.replay.traces.pod_lists import pods_in
from pyscheduler.offline.replay.traces.runs import PodRecord, PodRun, span_of
from pyscheduler.offline.replay.traces.templates import Templates
from pyscheduler.offline.tables.cells import count
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.plugins.coscheduling.topology import REQUIRED
from pyscheduler.plugins.fair_share.naming import job_name, named_queue
from pyscheduler.plugins.fair_share.objects import CHARGED_TO
from pyscheduler.plugins.fair_share.run_times import EXPECTED_RUNTIME

_UNFINISHED = "left out {} that had not finished"
_NEVER_RAN = "left out {} that never ran, or whose times were not recorded"
_PART_OF_A_GANG = "left out {} whose gang had not finished"
_REPLACED = "{} that a later member of the gang replaced did not add to its size"
_BAD_RUNTIME = f"ignored the {EXPECTED_RUNTIME} of {{}}, as it is not a duration such as 1h30m"
_VOLUMES = "dropped the volume claims of {}, as they may be gone, so volumes hold no pod back"
_DEVICES = (
    "dropped the resource claims of {}, as they may be gone, so those devices are not counted"
)


def read_pods(file: File) -> Trace:
    """Raises `TraceError`."""
    history = _History()
    for manifest in pods_in(file):
        history.add(manifest)
    attempts, place = history.attempts(), Location(file.name)
    notes = [note.format(count(pods, "pod")) for note, pods in history.notes.items() if pods]
    if not attempts:
        reason = "; ".join(notes) or "expected the output of kubectl get pods -o json"
        raise TraceError((place, f"there are no finished pods: {reason}"))
    if len(attempts) > limits.MAX_JOBS:
        raise TraceError((place, limits.TOO_MANY_JOBS))
    origin = min(each.runs[0].created for each in attempts)
    jobs = [_job(each, origin, place) for each in attempts]
    return Trace(jobs, datetime.fromtimestamp(origin, UTC), list(map(place.describe, notes)))


class _History:
    def __init__(self) -> None:
        self.notes = Counter[str]()
        """How many pods each is about."""
        self._families = defaultdict[Family, list[PodRun]](list)
        self._unfinished_since: dict[Family, float] = {}
        self._templates = Templates()

    def add(self, manifest: Manifest) -> None:
        pod, record = Pod.from_dict(manifest), msgspec.convert(manifest, PodRecord)
        family = family_of(pod) or Family(f"#{len(self._families)}", False)
        time, span = pod.metadata.creation_timestamp, span_of(record)
        created = time.timestamp() if time and 1970 <= time.year < 9999 else math.inf
        if pod.status.phase not in ("Succeeded", "Failed"):
            self.notes[_UNFINISHED] += 1
            if family.is_stated_gang:
                since = self._unfinished_since.get(family, math.inf)
                self._unfinished_since[family] = min(since, created)
        elif not span or created == math.inf:
            self.notes[_NEVER_RAN] += 1
        else:
            volumes = pod.spec.volumes
            self.notes[_VOLUMES] += any(
                it.persistent_volume_claim or it.ephemeral for it in volumes
            )
            self.notes[_DEVICES] += bool(pod.spec.resource_claims)
            template = self._templates.of(pod, manifest["spec"])
            run = PodRun(pod, created, *span, self._expected(pod, record), template)
            self._families[family].append(run)

    def _expected(self, pod: Pod, record: PodRecord) -> float | None:
        if stated := pod.annotations.get(EXPECTED_RUNTIME):
            with suppress(ValueError, ArithmeticError):
                if 0 < (seconds := Duration.parse(stated.strip())) <= limits.MAX_SECONDS:
                    return float(seconds)
            self.notes[_BAD_RUNTIME] += 1
        deadline = record.spec.active_deadline_seconds or 0
        return float(deadline) if 0 < deadline <= limits.MAX_SECONDS else None

    def attempts(self) -> list[Attempt]:
        finished = []
        for family, runs in self._families.items():
            for attempt in attempts_of(family, runs):
                end = max(run.end for run in attempt.runs)
                if self._unfinished_since.get(family, math.inf) < end:
                    self.notes[_PART_OF_A_GANG] += len(attempt.runs)
                else:
                    self.notes[_REPLACED] += len(attempt.runs) - len(attempt.members)
                    finished.append(attempt)
        return finished


def _job(attempt: Attempt, origin: float, place: Location) -> Job:
    runs, pods = attempt.runs, [run.pod for run in attempt.members]
    name = pods[0].key if len(pods) == 1 else f"{pods[0].namespace}/{job_name(pods[0])}"
    place = replace(place, path=quote(name))
    submitted = runs[0].created - origin
    duration = max(run.end for run in runs) - min(run.start for run in runs)
    if max(submitted, duration) > limits.MAX_SECONDS:
        raise TraceError((place, f"the file's times span more than {limits.MAX_YEARS} years"))
    if len(pods) > limits.MAX_PODS_PER_JOB:
        raise TraceError((place, f"the gang has more than {limits.MAX_PODS_PER_JOB:,} pods"))
    stated = [run.expected for run in attempt.members if run.expected]
    queues = (pod.annotations.get(CHARGED_TO) or named_queue(pod) for pod in pods)
    return Job(
        name,
        submitted,
        duration,
        expected=max(stated) if len(stated) == len(pods) else None,
        pods=len(pods),
        queue=_first(queues, queue_name, place),
        topology=_first((pod.annotations.get(REQUIRED, "") for pod in pods), label_key, place),
        templates=[run.template for run in attempt.members],
    )


def _first(texts: Iterator[str], check: Callable[[str], str], place: Location) -> str:
    text = next(filter(None, texts), "")
    try:
        return check(text)
    except ValueError as error:
        raise TraceError((place, f"{quote(text)} {error}")) from None
