"""`make bench-packing`, on a made-up trace in openb's format."""

from random import Random

import pytest
from click.testing import CliRunner

from bench.packing import Task, arrivals, main, misses

NODES, PODS = "openb_node_list_gpu_node.csv", "openb_pod_list_default.csv"
HEADER = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\n"


@pytest.fixture
def folder(tmp_path):
    nodes = "".join(f"n{number},32000,65536,2,T4\n" for number in range(3))
    (tmp_path / NODES).write_text(f"sn,cpu_milli,memory_mib,gpu,model\n{nodes}")
    return tmp_path


def bench(folder):
    return CliRunner().invoke(main, [str(folder), "--trace", "default", "--seeds", "2"])


def test_it_reports_both_policies_and_fails_on_a_missed_limit(folder):
    (folder / PODS).write_text(f"{HEADER}a,1000,1024,1,400\nb,100,1024,0,0\n")
    result = bench(folder)
    for policy in ("LeastFragmentation", "MostAllocated"):
        assert f"| default | {policy} | 80.00% | 0.00 |" in result.output
    assert result.exit_code == 1
    assert "80.00% of the GPUs are allocated, which is under 95.00%" in result.output


def test_the_limits():
    assert not list(misses("default", 95.0, 3.0))
    assert len(list(misses("gpushare100", 86.39, 3.01))) == 2


def test_every_pod_arrives_before_any_is_drawn_again():
    tasks = [Task(cpu, 1, 1, 500) for cpu in range(10)]
    arrived = list(arrivals(tasks, 10_000, Random(1)))
    assert sorted(arrived[:10]) == tasks
    assert len(arrived) == 26


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot read"),
        (b"\xff\xfe", "cannot read"),
        (b"name,cpu_milli\na,1\n", f"{PODS}:2: memory_mib must be"),
        (f"{HEADER}a,1,1,1,1\nb,1,1,-1,1\n".encode(), f"{PODS}:3: num_gpu must be"),
        (f"{HEADER}a,1,1,0,0\n".encode(), "has no pod that asks for a GPU"),
    ],
)
def test_a_bad_trace_is_named(folder, text, message):
    if text:
        (folder / PODS).write_bytes(text)
    result = bench(folder)
    assert isinstance(result.exception, SystemExit)
    assert message in result.output
