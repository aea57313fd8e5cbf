"""Results of replays, made up for the tests of what is made of them."""

import random

from pyscheduler.offline.replay.gpu_history import GpuHistory
from pyscheduler.offline.replay.result import JobResult, Result, Run
from pyscheduler.plugins.fragmentation.census import FreeGpus

GPU = "nvidia.com/gpu"
HOUR = 3600
HOSTILE = (
    "</script><script>document.title='taken'</script>",
    "<b>bold</b> &amp; <br> [red]x[/red]",
    '<img src="missing.png"><a href="#">link</a><!--',
    "$x$ $$y$$",
    "%{y} {{ 7 * 7 }} <extra></extra>",
    "bell\x07 \x1b[31m\nline\u202e",
    "long" * 100,
)


def ran(name, submitted, *runs, gpus=1, queue="", **requests):
    """A job that finished. Each run is a start and an end, and all but the last were evicted."""
    made = [Run(*run, evicted=place < len(runs)) for place, run in enumerate(runs, 1)]
    requests |= {GPU: gpus} if gpus else {}
    return JobResult(name, submitted, *runs[-1], len(runs) - 1, queue, 1, requests, made)


def stuck(name, submitted=0, problem="no node is large enough", gpus=1, queue=""):
    return JobResult(name, submitted, queue=queue, requests={GPU: gpus}, problem=problem)


def result(*jobs, gpus=8, configuration="fifo.yaml", **fields):
    fields = {"capacity": {GPU: gpus, "cpu": 16_000}} | fields
    return Result(configuration, "default-scheduler", "1.34", list(jobs), **fields)


def in_order():
    """Ten hours on 8 GPUs. `small` waits behind `large`, though there is room for it."""
    return result(
        ran("first", 0, (0, 4 * HOUR), gpus=4, queue="vision"),
        ran("large", HOUR, (4 * HOUR, 8 * HOUR), gpus=8, queue="speech"),
        ran("small", 2 * HOUR, (8 * HOUR, 10 * HOUR), gpus=2, queue="vision"),
        stuck("huge", gpus=16, queue="speech"),
    )


def backfilled():
    """The jobs of `in_order`, in eight hours."""
    jobs = in_order().jobs
    jobs[2] = ran("small", 2 * HOUR, (2 * HOUR, 4 * HOUR), gpus=2, queue="vision")
    return result(*jobs, configuration="backfill.yaml")


def on_one_node(played):
    """With the free GPUs that its runs leave on a single node of 8."""
    runs = [(run, job.requests[GPU]) for job in played.jobs for run in job.runs]
    history = played.gpu_histories[GPU] = GpuHistory()
    for time in sorted({time for run, _ in runs for time in (run.started, run.ended)}):
        free = 8 - sum(gpus for run, gpus in runs if run.started <= time < run.ended)
        whole = {"whole_free_nodes": 1} if free == 8 else {"scattered": free}
        history.add(time, FreeGpus(8, free, {free: free} if free else {}, nodes=1, **whole))
    return played


def hostile():
    jobs = [ran(name, 0, (at, at + 600), queue=name) for at, name in enumerate(HOSTILE)]
    jobs += [stuck(name, problem=f"why {name}", queue=name) for name in HOSTILE]
    return result(*jobs, configuration=HOSTILE[0], notes=[f"note {name}" for name in HOSTILE])


def scattered(number, queues=3, seed=0):
    """Jobs at whole seconds, some of them evicted, with no regard for capacity."""
    rng, jobs = random.Random(seed), []
    for index in range(number):
        submitted = now = rng.randrange(10 * number)
        runs = []
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            started = now + rng.choice([0, rng.randrange(60)])
            now = started + rng.randrange(40)
            runs.append((started, now))
        gpus, queue = rng.choice([0, 1, 1, 2, 4]), f"team-{rng.randrange(queues)}"
        jobs.append(ran(f"job-{index}", submitted, *runs, gpus=gpus, queue=queue, cpu=500))
    return result(*jobs)
