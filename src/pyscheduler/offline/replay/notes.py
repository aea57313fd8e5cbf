"""Points out what makes a replay's answer other than its user may think."""

import math
from collections.abc import Sequence

from pyscheduler.offline.replay.job import Job
from pyscheduler.offline.replay.timed_stage import TimedStage
from pyscheduler.offline.tables.cells import count
from pyscheduler.plugins.fair_share import FairShare
from pyscheduler.plugins.fair_share.run_times import runtime_of


def notes_on_the_start(
    stage: TimedStage, profile: str, jobs: Sequence[Job], *, has_made_queues: bool
) -> list[str]:
    notes, chosen = [], stage.scheduler.profiles[profile]
    has_queues = isinstance(chosen.plugins.get(FairShare.name), FairShare)
    if has_made_queues:
        notes.append(
            "The input has no Queues, so each one that a job names has weight 1 and no limit."
        )
    if not has_queues and any(job.queue or job.expected for job in jobs):
        notes.append(f"Queues and run times have no effect, as {profile} lacks FairShare.")
    if has_queues and not any(job.expected for job in jobs):
        notes.append(
            "No job states a run time, so none is promised a start. To try that, add the column "
            '"expected".'
        )
    if not chosen.places_gangs and any(job.pods > 1 for job in jobs):
        notes.append(
            f"Pods are placed one by one, as {profile} lacks Coscheduling. A job starts once it "
            "has all its nodes, and what it holds until then counts as idle."
        )
    held = (each.pod for each in stage.tenancies.values() if each.until is None)
    if staying := sum(runtime_of(pod) == math.inf for pod in held):
        notes.append(f"{staying} pod(s) of the input state no run time, so they never end.")
    if pending := sorted(pod.key for pod in stage.scheduler.pending.values()):
        notes.append(
            f"{len(pending)} pod(s) of the input, such as {pending[0]}, are waiting as the first "
            "job comes. In a Strict queue, no job starts before them."
        )
    return notes


def notes_on_the_end(stage: TimedStage) -> list[str]:
    if not stage.evicted_tenants:
        return []
    times = count(stage.evicted_tenants, "time")
    return [f"The input's own pods were evicted {times}, which the jobs' figures leave out."]
