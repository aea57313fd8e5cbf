"""Points out what makes a replay's answer other than its user may think."""

from collections.abc import Sequence

from pyscheduler.offline.replay.job import Job
from pyscheduler.offline.replay.timed_stage import TimedStage
from pyscheduler.plugins.fair_share import FairShare


def notes_on(stage: TimedStage, profile: str, jobs: Sequence[Job], made_queues: int) -> list[str]:
    """Before any job has come."""
    notes, chosen = [], stage.scheduler.profiles[profile]
    has_queues = isinstance(chosen.plugins.get(FairShare.name), FairShare)
    if made_queues:
        notes.append(
            f"The input has no Queues, so the {made_queues} that the jobs name share alike."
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
    if staying := len(stage.staying_pods()):
        notes.append(
            f"{staying} pod(s) of the input state no run time, so they keep their room throughout."
        )
    return notes
