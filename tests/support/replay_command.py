"""`pyscheduler replay` in this process."""

import csv
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner

from pyscheduler.cli.replay import replay as command
from pyscheduler.telemetry import logs
from tests.support.batch import GPU

HOUR, DAY = 3600, 86400
RUNTIME = "pyscheduler.io/expected-runtime"
GRACE, BACKOFF = 30, 10
MONDAY = datetime(2026, 3, 2, tzinfo=UTC)


def job(name, submitted, duration, gpus=8, **columns):
    """A row of the CSV. `gpus` is for each pod."""
    return {"name": name, "submitted": submitted, "duration": duration, GPU: gpus, **columns}


def write_jobs(path, jobs):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in jobs for name in row)))
        writer.writeheader()
        writer.writerows(jobs)
    return path


def invoke(*args, stdin=None):
    try:
        return CliRunner().invoke(command, list(map(str, args)), stdin, catch_exceptions=False)
    finally:
        logs.structlog.reset_defaults()


def output_of(*args, stdin=None):
    """Of a run that logs no error. It may warn of a slow plugin, if the machine is busy."""
    result = invoke(*args, stdin=stdin)
    assert result.exit_code == 0, result.stderr
    assert " ERROR " not in result.stderr, result.stderr
    return result.stdout


def report_of(objects, jobs_file, *args):
    files = ["-f", "-", "--jobs", jobs_file]
    return json.loads(output_of(*files, "-o", "json", *args, stdin=json.dumps(objects)))


def starts(report):
    return {each["name"]: each["started"] for each in report["jobs"]}


def replay(objects, jobs, *args):
    return report_of(objects, write_jobs(Path("jobs.csv"), jobs), *args)


def write(name, content):
    Path(name).write_text(json.dumps(content))
    return name


def about(expected):
    return pytest.approx(expected, abs=BACKOFF)


def at(seconds):
    return f"{MONDAY + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"
