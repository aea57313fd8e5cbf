"""`python -m bench.memory`: memory and collector pauses with pods as large as real ones."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

from bench import report
from bench.command import Bench, bench_command
from bench.contenders import CONTENDERS
from bench.measure import measure
from bench.workloads import Workload
from bench.workloads.placement import crowded
from pyscheduler.testing.client import Manifest

SHARE_OF_CROWDED = 0.2  # 1,000 nodes, 200 pending pods, and up to 30,000 placed ones
PLACED_PER_NODE = (4, 20)
# pyscheduler makes its first full collection 20 s after it has read the cluster.
SETTLE_SECONDS = {"pyscheduler": 21, "kube-scheduler": 5}
STARTED = "2025-01-01T00:00:00Z"


def lifelike(rng: Random, scale: float, placed_per_node: int) -> Workload:
    """The crowded workload with pods of about 7 KB, and only so many of its placed ones."""
    workload = crowded(rng, scale)
    placed = workload.placed[: placed_per_node * len(workload.nodes)]
    for pod in placed + workload.pending:
        _fill_out(rng, pod)
    return replace(workload, placed=placed)


def _small_cluster(rng: Random, scale: float, placed_per_node: int) -> Workload:
    return lifelike(rng, scale * SHARE_OF_CROWDED, placed_per_node)


def _fill_out(rng: Random, pod: Manifest) -> None:
    """Add what real pods carry. The API server adds managedFields for all of it."""
    app, [container] = pod["metadata"]["labels"]["app"], pod["spec"]["containers"]
    settings = ("DATABASE_URL", "CACHE_URL", "QUEUE_URL", "AUTH_URL", "TRACING_URL", "FLAGS_URL")
    container |= {
        "image": f"registry.example.com/{app}:1.4.2",
        "env": [{"name": name, "value": f"https://{app}.example.com/{name}"} for name in settings],
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}],
    }
    pod["spec"]["volumes"] = [{"name": "config", "configMap": {"name": app}}]
    applied = json.dumps(pod, separators=(",", ":"))
    pod["metadata"]["annotations"] = {
        "kubectl.kubernetes.io/last-applied-configuration": applied,
        "checksum/config": rng.randbytes(32).hex(),
    }
    if "nodeName" not in pod["spec"]:
        return
    conditions = ("Initialized", "Ready", "ContainersReady", "PodScheduled")
    pod["status"] = {
        "phase": "Running",
        "podIP": f"10.{rng.randrange(256)}.{rng.randrange(256)}.{rng.randrange(1, 255)}",
        "startTime": STARTED,
        "conditions": [
            {"type": each, "status": "True", "lastTransitionTime": STARTED} for each in conditions
        ],
        "containerStatuses": [
            {
                "name": container["name"],
                "image": container["image"],
                "imageID": f"registry.example.com/{app}@sha256:{rng.randbytes(32).hex()}",
                "containerID": f"containerd://{rng.randbytes(32).hex()}",
                "ready": True,
                "started": True,
                "state": {"running": {"startedAt": STARTED}},
            }
        ],
    }


@bench_command
def main(bench: Bench) -> None:
    """Schedule 200 pods onto 1,000 nodes that hold 4,000 and then 20,000 pods of about 7 KB."""
    sizes = {"pyscheduler": [], "kube-scheduler": []}
    for per_node in PLACED_PER_NODE:
        workload = bench.backlogs.build(partial(_small_cluster, placed_per_node=per_node))
        with bench.backlogs.snapshot(f"memory-{per_node}", workload) as snapshot:
            if not bench.prepare:
                for name, found in sizes.items():
                    found.append(_measure(bench, name, workload, snapshot))
    if bench.prepare:
        return
    for name, (small, large) in sizes.items():
        result = {"nodes": len(workload.nodes), "pod_bytes": large["pod_bytes"]}
        for kind in ("peak", "settled"):
            growth = large[f"{kind}_mib"] - small[f"{kind}_mib"]
            result[f"{kind}_kib_per_pod"] = 1024 * growth / (large["pods"] - small["pods"])
        bench.record("memory", name, {**result, "sizes": [small, large]})
    report.show(report.memory_table(bench.recorded["memory"]))


def _measure(bench: Bench, name: str, workload: Workload, snapshot: Path) -> dict:
    settle = SETTLE_SECONDS[name] * min(1, bench.backlogs.scale)
    run = measure(CONTENDERS[name], workload, snapshot, bench.timeout, settle)
    return {
        "pods": len(workload.placed) + len(workload.pending),
        "pod_bytes": run.placed_pod_bytes,
        "peak_mib": run.peak_mib,
        "settled_mib": run.settled_mib,
        "longest_gc_pause": run.longest_gc_pause,
    }


if __name__ == "__main__":
    main()
