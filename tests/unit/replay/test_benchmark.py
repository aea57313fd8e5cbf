"""`make bench-replay`, on a made-up trace in ITP's format."""

import pytest
from click.testing import CliRunner

from bench.replay import Waits, main, misses

# On four nodes the gang waits for "first". Only "short" can pass it without delaying it.
TRACE = """job_id,submission_time,duration,num_gpu
gang,1,3600,32
first,0,36000,8
long,2,72000,1
short,3,3600,16"""


def test_the_policies_are_compared_and_a_missed_target_is_an_error(tmp_path):
    (tmp_path / "cluster06.csv").write_text(TRACE)
    args = [str(tmp_path), "--only=policies", "--nodes=4", "--run-times=true"]
    result = CliRunner().invoke(main, args, catch_exceptions=False)
    rows = [line.split(" | ")[1:4] for line in result.stdout.splitlines() if "| true" in line]
    assert rows == [
        ["Strict", "8.0 h", "10.0 h"],
        ["Greedy", "5.0 h", "20.0 h"],
        ["Backfill", "5.2 h", "10.0 h"],
    ]
    assert result.exit_code == 1
    assert result.stderr == "Error: Backfill's mean wait is more than 0.6 of Strict's\n"


@pytest.mark.parametrize(("backfill", "missed"), [((6, 20), 0), ((6.1, 20), 1), ((6.1, 21), 2)])
def test_both_targets_are_checked(backfill, missed):
    assert len(list(misses(Waits(10, 20), Waits(*backfill)))) == missed
