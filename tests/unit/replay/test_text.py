import re
from functools import partial

import pytest

from pyscheduler.cli.offline import print_blocks
from pyscheduler.offline.replay.report.summary import summarize
from pyscheduler.offline.replay.report.text import render
from pyscheduler.offline.replay.report.wording import duration
from pyscheduler.telemetry.logs import printable
from tests.support.replay_results import (
    HOSTILE,
    HOUR,
    backfilled,
    hostile,
    in_order,
    ran,
    result,
    stuck,
)


@pytest.fixture
def printed(capsys):
    """The lines, with a bar between the columns."""

    def printed(*results):
        print_blocks(partial(render, summarize(*results)))
        return re.sub(r"  +", "|", capsys.readouterr().out).splitlines()

    return printed


def test_one_configuration(printed):
    assert printed(in_order()) == [
        "4 jobs on 8 GPUs (nvidia.com/gpu), replayed with fifo.yaml.",
        "",
        "|fifo.yaml",
        "Jobs finished|3 of 4",
        "First submission to last end|10.0 h",
        "Mean wait|3.0 h",
        "Median wait|3.0 h",
        "95th percentile wait|5.7 h",
        "Worst wait|6.0 h",
        "GPUs idle while jobs waited|3.0 h",
        "GPU hours idle then|12.0",
        "Evictions|0",
        "GPU hours lost to evictions|0",
        "",
        "Utilisation|fifo.yaml",
        "nvidia.com/gpu|######....|65%",
        "",
        "Queue|Jobs|Mean wait|Median|95th pct|Worst|Evictions",
        "speech|1 of 2|3.0 h|3.0 h|3.0 h|3.0 h|0",
        "vision|2|3.0 h|3.0 h|5.7 h|6.0 h|0",
        "",
        "GPUs a job|Jobs|Mean wait|Median|95th pct|Worst|Evictions",
        "2-3|1|6.0 h|6.0 h|6.0 h|6.0 h|0",
        "4-7|1|0 s|0 s|0 s|0 s|0",
        "8-15|1|3.0 h|3.0 h|3.0 h|3.0 h|0",
        "16-31|0 of 1|-|-|-|-|0",
        "",
        "Never finished",
        "huge",
        "|no node is large enough",
        "",
        "This follows Kubernetes 1.34.",
    ]


def test_two_configurations_are_side_by_side(printed):
    first, second = in_order(), backfilled()
    first.notes, second.notes = ["Of both."], ["Of both.", "Of one."]

    lines = printed(first, second)

    assert {
        "|fifo.yaml|backfill.yaml",
        "Mean wait|3.0 h|1.0 h",
        "nvidia.com/gpu|######....|65%|########..|81%",
        "vision|fifo.yaml|2|3.0 h|3.0 h|5.7 h|6.0 h|0",
        "|backfill.yaml|2|0 s|0 s|0 s|0 s|0",
        "Never finished with backfill.yaml",
    } <= set(lines)
    assert lines[-3:-1] == ["Of both.", "With backfill.yaml: Of one."]


def test_sides_of_the_same_name_are_told_apart(printed):
    assert "|fifo.yaml (first)|fifo.yaml (second)" in printed(in_order(), in_order())


def test_queues_are_listed_only_if_a_job_has_one(printed):
    without, within = ran("a", 0, (0, 1)), ran("b", 0, (0, 1), queue="vision")

    assert not any(line.startswith("Queue") for line in printed(result(without)))
    assert "(no queue)|1|0 s|0 s|0 s|0 s|0" in printed(result(without, within))


def test_a_replay_without_devices_speaks_of_cpus(printed):
    lines = printed(result(ran("job", 0, (0, HOUR), (HOUR, 2 * HOUR), gpus=0, cpu=2500)))

    assert lines[0] == "1 job on 16 CPUs (cpu), replayed with fifo.yaml."
    assert "CPU hours lost to evictions|2.5" in lines


def test_many_queues_and_problems_are_cut_to_the_commonest(printed):
    rare = [stuck("job", problem=f"reason {n}", queue=f"queue-{n}") for n in range(100)]
    common = [stuck(f"job-{n}", problem="too large", queue="zoo") for n in range(1000)]

    lines = printed(result(*rare, *common))

    assert "zoo|0 of 1,000|-|-|-|-|0" in lines
    assert lines[lines.index("Never finished") + 1] == "job-0, job-1, job-2 and 997 more"
    assert lines.count("... and 76 more, which -o json lists") == 2
    assert len(lines) < 120


def test_names_stay_text(printed):
    lines = printed(hostile(), hostile())

    assert all(line.isprintable() for line in lines)
    for name in map(printable, HOSTILE):
        assert {name, f"|why {name}", f"note {name}"} <= set(lines)
        assert any(line.startswith(f"{name}|{HOSTILE[0]} (first)|") for line in lines)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0 s"),
        (59.6, "1 min"),
        (12 * 60, "12 min"),
        (HOUR - 1, "1.0 h"),
        (28 * HOUR, "28.0 h"),
        (240 * HOUR, "10.0 d"),
    ],
)
def test_durations(seconds, text):
    assert duration(seconds) == text
