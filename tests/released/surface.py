"""All that programs may rely on, a line for each thing.

To record a release: python -m tests.released.surface > tests/released/VERSION.txt
Files that users stored with a release are in the folder of its name.
"""

import importlib
import json
import re
from pathlib import Path

import click
import yaml

from pyscheduler import cli
from pyscheduler.config.schema import ConfigFile
from pyscheduler.testing import ControlPlane, make_node, make_pod
from tests.released import python_api
from tests.support import forked
from tests.support.scheduler_process import SchedulerProcess

ROOT = Path(__file__).parents[2]
ROUTES = (
    "/configz",
    "/healthz",
    "/livez",
    "/metrics",
    "/readyz",
    "/scheduler/v1/extenders/status",
    "/scheduler/v1/pods/default/web",
    "/scheduler/v1/queue",
)
STORED = ROOT / "tests/released/0.2.0"
SNAPSHOT = f"--filename={STORED / 'snapshot.json'}"
# For each run, the keys of its JSON that map names of nodes or resources, or messages, to figures.
_AMOUNTS = ("asked", "borrowed", "guaranteed", "limit", "share", "used", "waiting")
_SIMULATED = ("allocatable", "nodes", "pending", "requested", "resources", "freeGpus", *_AMOUNTS)
RUNS = {
    ("simulate", "--example", "--drain=b1", "--fit=web"): _SIMULATED,
    ("simulate", SNAPSHOT, f"--config={STORED / 'config.yaml'}"): _SIMULATED,
    ("queues", SNAPSHOT): _AMOUNTS,
    ("replay", SNAPSHOT, f"--jobs={STORED / 'jobs.csv'}"): ("capacity", "requests", "utilisation"),
    ("defragment", "--example", "--for=train"): ("after", "before", "nodes"),
}
# Some metrics exist only where their plugin or an extender is configured. Nothing listens there.
_WITH_METRICS = {
    "multiPoint": {"enabled": [{"name": "FairShare"}, {"name": "LeastFragmentation"}]},
    "score": {"enabled": [{"name": "TargetLoadPacking"}]},
}
WITH_EVERY_METRIC = {
    "profiles": [{"plugins": _WITH_METRICS}],
    "extenders": [{"urlPrefix": "http://127.0.0.1:1", "filterVerb": "filter", "ignorable": True}],
}


def lines(cluster):
    return sorted(
        {
            *python_api.lines(),
            *(f"config {field}" for field in python_api.spelt_fields(ConfigFile)),
            *_flags(),
            *_chart_values(),
            *_crd_fields(),
            *_command_output(),
            *_served(cluster),
        }
    )


def _flags():
    for name in cli._COMMANDS:
        command = getattr(importlib.import_module(f"pyscheduler.cli.{name}"), name)
        for parameter in command.params:
            if isinstance(parameter, click.Option):
                yield from (f"flag {name} {flag}" for flag in parameter.opts)
                yield from (f"flag {name} {flag}" for flag in parameter.secondary_opts)
                for choice in getattr(parameter.type, "choices", ()):
                    yield f"flag {name} {max(parameter.opts, key=len)}={choice}"


def _chart_values():
    values = yaml.safe_load((ROOT / "deploy/chart/values.yaml").read_text())
    return (f"chart {path}" for path in _paths(values | {"config": None}))


def _crd_fields():
    """The API server drops from stored objects a field that their CRD no longer has."""
    for file in (ROOT / "deploy/batch/crds").glob("*.yaml"):
        crd = yaml.safe_load(file.read_text())
        for version in crd.get("spec", {}).get("versions", ()):
            if version["served"]:
                fields = _schema_fields(version["schema"]["openAPIV3Schema"])
                yield from (f"crd {crd['metadata']['name']} {version['name']} {f}" for f in fields)


def _schema_fields(schema):
    for name, field in schema.get("items", schema).get("properties", {}).items():
        yield name
        yield from (f"{name}={choice}" for choice in field.get("enum", ()))
        yield from (f"{name}.{rest}" for rest in _schema_fields(field))


def _command_output():
    for command, keyed_by_data in RUNS.items():
        output = json.loads(forked.output(*command, "-o", "json"))
        paths = _paths(output, ("byLargestRequest", *keyed_by_data))
        yield from (f"output {command[0]} {path}" for path in paths)


def _served(cluster):
    cluster.client.create_all([make_node("a"), make_pod("web"), make_pod("large", cpu=99)])
    scheduler = SchedulerProcess(cluster, WITH_EVERY_METRIC, leader_elect=True, fork=True)
    outcomes = ("Successfully bound pod to node", "Unable to schedule pod; waiting")
    scheduler.process.wait_until(lambda: all(map(scheduler.log_entries, outcomes)))
    for route in ROUTES:
        reply = scheduler.get(route, {"Authorization": f"Bearer {cluster.token}"})
        if reply.status == 200:
            yield f"route {route}"
        if reply.status == 200 and route.startswith("/scheduler/"):
            yield from (f"output {route} {path}" for path in _paths(json.loads(reply.data)))
    text = scheduler.get("/metrics").data.decode()
    for name, kind in re.findall(r"(?m)^# TYPE (\S+) (\S+)", text):
        if not name.endswith("_created"):
            yield f"metric {name} {kind}"


def _paths(value, keyed_by_data=()):
    """Every key in a JSON value, with those that lead to it."""
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, keyed_by_data)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key
            if key in keyed_by_data and isinstance(item, dict):
                item = list(item.values())
            yield from (f"{key}.{rest}" for rest in _paths(item, keyed_by_data))


if __name__ == "__main__":
    with ControlPlane() as control_plane:
        print(*lines(control_plane), sep="\n")
