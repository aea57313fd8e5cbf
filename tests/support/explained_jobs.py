"""Workloads to ask `explain` about, and its answers as text."""

import io

from rich.console import Console

from pyscheduler.offline.explain.gang_text import render_workload
from tests.support.batch import BATCH_PLUGINS, GROUP_LABEL, gpu_pod, slots


def batch(**args):
    return {"plugins": BATCH_PLUGINS, "pluginConfig": [{"name": "Coscheduling", "args": args}]}


def shown(report):
    console = Console(file=io.StringIO(), width=1000)
    console.print(*render_workload(report))
    return console.file.getvalue()


def workload(api_version, kind, name="train", **fields):
    metadata = {"name": name, "namespace": "default"}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def template(**fields):
    pod = gpu_pod("", **fields)
    marks = {key: pod["metadata"].get(key, {}) for key in ("labels", "annotations")}
    return {"metadata": marks, "spec": pod["spec"]}


def job(size=1, name="train", group=None, **spec):
    labels = {GROUP_LABEL: group} if group else {}
    spec = {"parallelism": size, "template": template(labels=labels), **spec}
    return workload("batch/v1", "Job", name, spec=spec)


def owned(owner, *pods):
    ref = {key: owner[key] for key in ("apiVersion", "kind")}
    ref |= {"name": owner["metadata"]["name"], "uid": "owner", "controller": True}
    for pod in pods:
        if pod["kind"] == "Pod":
            pod["metadata"]["ownerReferences"] = [ref]
    return [owner, *pods]


def nodes(count):
    return slots(*(f"n{number}" for number in range(count)))
