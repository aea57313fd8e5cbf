"""A discrete-event model of jobs on one large node, which shares no code with the scheduler.

Each policy is given the time, the free GPUs, the running jobs with their starts, and the waiting
jobs in order of arrival. It returns the next job to start, or None.
"""

from typing import NamedTuple


class Job(NamedTuple):
    name: str
    submitted: float
    duration: float
    expected: float
    """Not less than `duration`."""
    gpus: int
    """Of all its pods together."""


def strict(now, free, running, waiting):
    """First come, first served."""
    return waiting[0] if waiting[0].gpus <= free else None


def greedy(now, free, running, waiting):
    return next((job for job in waiting if job.gpus <= free), None)


def backfill(now, free, running, waiting):
    """EASY: a job may overtake if, by the stated run times, it does not delay the first."""
    first, *later = waiting
    if first.gpus <= free:
        return first

    ends = [(started + job.expected, job.gpus) for job, started in running.items()]

    def free_at(time):
        return free + sum(gpus for end, gpus in ends if end <= time)

    shadow_time = min(end for end, _ in ends if free_at(end) >= first.gpus)
    extra = free_at(shadow_time) - first.gpus
    harmless = (job for job in later if now + job.expected <= shadow_time or job.gpus <= extra)
    return next((job for job in harmless if job.gpus <= free), None)


POLICIES = {"Strict": strict, "Greedy": greedy, "Backfill": backfill}


def starts(jobs, capacity, dequeue):
    """When each job starts, by its name."""
    to_come = sorted(jobs, key=lambda job: job.submitted)
    waiting, running, started = [], {}, {}
    while to_come or waiting:
        ends = {job: start + job.duration for job, start in running.items()}
        now = min([*ends.values(), *(job.submitted for job in to_come[:1])])
        running = {job: start for job, start in running.items() if ends[job] > now}
        while to_come and to_come[0].submitted <= now:
            waiting.append(to_come.pop(0))
        while waiting:
            free = capacity - sum(job.gpus for job in running)
            if not (job := POLICIES[dequeue](now, free, running, waiting)):
                break
            waiting.remove(job)
            running[job] = started[job.name] = now
    return started
