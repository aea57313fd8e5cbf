import json
from random import Random
from unittest.mock import Mock
from xml.etree import ElementTree

import click
import pytest
from click.testing import CliRunner
from prometheus_client.samples import Sample

from bench import __main__ as command
from bench import backlogs, chart, report, results, simulation, targets
from bench.backlogs import Backlogs
from bench.measure import Measurement
from bench.probes import longest_pause
from bench.workloads import WORKLOADS

MACHINE = {"cpu": "Some CPU", "cpus": 2, "memory_gib": 8, "python": "3.11.0"}


def result(seconds=4, cpu=0.5, mib=100, first=2, *, others=("kube-scheduler",), **fields):
    """Against others that take 20 s, 10 ms a pod and 200 MiB, and first bind after 2 s."""
    runs = {
        other: [Measurement(20, 10, 200, 0, 0, 0, 2, placed_pod_bytes=7000)] for other in others
    }
    runs["pyscheduler"] = [Measurement(seconds, cpu, mib, 0, 0, 0, first, placed_pod_bytes=7000)]
    how = {"runs": 1, "scale": 1, "machine": MACHINE, "nodes": 5, "pods": 5, "failed": {}}
    return {**how, "contenders": report.summarize(runs), **fields}


def test_every_workload_has_limits():
    assert WORKLOADS.keys() <= targets.TARGETS.keys()


@pytest.mark.parametrize(
    ("name", "measured", "verdict"),
    [
        ("crowded", result(), "yes"),
        ("crowded", result(seconds=4.5), "NO"),
        ("crowded", result(cpu=0.71), "NO"),
        ("crowded", result(first=2.1), "NO"),
        ("gated", result(seconds=19.9), "yes"),
        ("gated", result(seconds=20), "NO"),
        ("crowded", result(mib=101), "NO"),
        ("python-filter", result(seconds=20), "NO"),
        ("gangs", result(seconds=30, others=["without-gangs"]), "yes"),
        ("gangs", result(seconds=31, others=["without-gangs"]), "NO"),
        ("queues", result(seconds=99, cpu=13, others=["without-queues"]), "yes"),
        ("queues", result(cpu=13.1, others=["without-queues"]), "NO"),
        ("plain", result(others=[]), "not compared"),
        ("plain", result(seconds=99, scale=0.1), "not full size"),
        ("plain", result(failed={"floor": "exited"}), "run failed"),
    ],
)
def test_a_row_is_met_only_at_full_size_and_within_every_limit(name, measured, verdict):
    assert targets.verdict(targets.TARGETS[name], measured) == verdict


def test_results_gather_in_one_file_which_gives_the_tables_and_the_chart(tmp_path):
    file = tmp_path / "results.json"
    results.merge(file, "workloads", "mixed", result(seconds=1))
    results.merge(file, "workloads", "plain", result(runs=3))
    results.merge(file, "workloads", "mixed", result(seconds=8))

    markdown = CliRunner().invoke(report.main, [str(file)]).output
    assert "| plain | 3 | 5.00x (≥ 2.4) | 0.050x (≤ 0.2) | 0.50x | 1.00x |  | yes |" in markdown
    assert "| mixed | 1 | 2.50x (≥ 6) | 0.050x (≤ 0.09) | 0.50x | 1.00x |  | NO |" in markdown
    assert "2 CPUs (Some CPU), 8 GiB" in markdown

    svg = ElementTree.fromstring(CliRunner().invoke(chart.main, [str(file)]).output)
    bars = [float(each.get("width")) for each in svg if each.get("class") == "pyscheduler"]
    assert bars[1:] == [chart.LONGEST_BAR * 4 / 20, chart.LONGEST_BAR * 8 / 20]


def test_a_late_first_binding_shows_in_the_tables(tmp_path):
    file = tmp_path / "results.json"
    results.merge(file, "workloads", "crowded", result(first=3))
    results.merge(file, "cold-start", "lifelike", result(first=2.5, placed=150))
    markdown = CliRunner().invoke(report.main, [str(file)]).output
    assert "| 1.50x (≤ 1) |  | NO |" in markdown
    assert "1.25x (≤ 1) the time of kube-scheduler's. Met: NO." in markdown


def test_parked_pods_are_judged_by_what_they_add_to_the_cpu():
    alone = {"cpu_ms_per_pod": 1, "pods_per_second": 500}
    beside = {"cpu_ms_per_pod": 1.25, "pods_per_second": 500}
    ratios = targets.parked_ratios({"without": alone, "with": beside})
    assert ratios == {"cpu": 0.8, "throughput": 1}
    assert not targets.PARKED.holds(ratios[targets.PARKED.ratio])


@pytest.mark.parametrize(("options", "expected"), [([], [3, 1]), (["--runs=3"], [3, 3])])
def test_crowded_has_one_run_unless_more_are_asked_for(monkeypatch, options, expected):
    asked = []

    def compare(_name, _workload, _snapshot, _contenders, runs, _timeout):
        asked.append(runs)
        return result(scale=0.001)

    monkeypatch.setattr(backlogs, "create_backlog", lambda _, path: path.mkdir())
    monkeypatch.setattr(Backlogs, "build", lambda _, recipe: recipe(Random(1), 0.001))
    monkeypatch.setattr("bench.command.find_binaries", Mock())
    monkeypatch.setattr(command, "compare", compare)
    outcome = CliRunner().invoke(command.main, ["-w", "plain", "-w", "crowded", *options])
    assert (outcome.exit_code, asked) == (0, expected)


def test_source_that_python_would_not_import_is_refused(tmp_path):
    with pytest.raises(click.ClickException, match="Python takes pyscheduler from"):
        simulation.environment_for(tmp_path)


def test_the_command_runs_the_source_that_it_is_given(tmp_path):
    package = tmp_path / "pyscheduler"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "__main__.py").write_text("""print('{"pods": [{"node": "a"}, {"node": null}]}')""")
    environment = simulation.environment_for(tmp_path)
    simulation.run_command("no-such-file", 1, environment)
    with pytest.raises(click.ClickException, match="did not place all 2 pods"):
        simulation.run_command("no-such-file", 2, environment)


@pytest.mark.parametrize("content", ["{", json.dumps({"name": "something else"})])
def test_a_file_that_holds_no_results_is_refused_and_left_alone(tmp_path, content):
    file = tmp_path / "other.json"
    file.write_text(content)
    outcome = CliRunner().invoke(command.main, [f"--json={file}"])
    assert outcome.exit_code == 1
    assert str(file) in outcome.output
    assert file.read_text() == content


def test_a_backlog_is_reused_until_one_of_its_objects_changes(tmp_path, monkeypatch):
    created = []
    monkeypatch.setattr(backlogs, "create_backlog", lambda _, path: created.append(path.mkdir()))
    workload = WORKLOADS["plain"](Random(1), 0.001)
    for image, expected in (("a", 1), ("a", 1), ("b", 2)):
        workload.pending[-1]["spec"]["containers"][0]["image"] = image
        with Backlogs(tmp_path, 1, 0.001).snapshot("plain", workload) as snapshot:
            assert snapshot.is_dir()
        assert len(created) == expected


@pytest.mark.parametrize(("counts", "bound"), [((3, 5, 5), 0.1), ((0, 0, 0), None)])
def test_the_longest_pause_is_the_first_bucket_that_holds_them_all(counts, bound):
    bounds = ("0.01", "0.1", "+Inf")
    buckets = [Sample("pause", {"le": le}, n) for le, n in zip(bounds, counts, strict=True)]
    assert longest_pause(buckets) == bound
