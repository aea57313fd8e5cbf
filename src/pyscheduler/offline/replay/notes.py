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
        notes.append(_never_ending(staying))
    if pending := sorted(pod.key for pod in stage.scheduler.pending.values()):
        notes.append(_already_waiting(pending))
    return notes


def _never_ending(pods: int) -> str:
    if pods == 1:
        return "1 pod of the input states no run time, so it never ends."
    return f"{pods:,} pods of the input state no run time, so they never end."


def _already_waiting(pods: Sequence[str]) -> str:
    if len(pods) == 1:
        subject, them = f"1 pod of the input, {pods[0]}, is", "it"
    else:
        subject, them = f"{len(pods):,} pods of the input, such as {pods[0]}, are", "them"
    return (
        f"{subject} waiting when the first job comes. "
        f"In a Strict queue, no job starts before {them}."
    )


def notes_on_the_end(stage: TimedStage) -> list[str]:
    if not stage.evicted_tenants:
        return []
    times = count(stage.evicted_tenants, "time")
    return [f"The input's own pods were evicted {times}, which the jobs' figures leave out."]
