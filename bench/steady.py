"""`python -m bench.steady`: the time from creation to binding while pods arrive steadily."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median, quantiles

from bench import report
from bench.command import Bench, bench_command
from bench.contenders import CONTENDERS, Contender
from bench.legality import violations
from bench.measure import Bindings, final_pods, refuse, restored, wait_for_events, warm_up
from bench.workloads import Workload
from bench.workloads.placement import mixed
from pyscheduler.testing.client import Manifest

PODS_PER_SECOND, SECONDS = 100, 20


@bench_command
def main(bench: Bench) -> None:
    """Create 100 mixed pods a second for 20 s on 5,000 nodes, for each scheduler in turn."""
    workload = bench.backlogs.build(mixed)
    count = max(2, round(PODS_PER_SECOND * SECONDS * bench.backlogs.scale))
    workload.pending = workload.pending[:count]
    with bench.backlogs.snapshot("steady", Workload(workload.nodes, [])) as snapshot:
        if bench.prepare:
            return
        for name in ("pyscheduler", "kube-scheduler"):
            result = latencies(CONTENDERS[name], workload, snapshot, bench.timeout)
            bench.record("steady", name, result)
    report.show(report.steady_table(bench.recorded["steady"]))


def latencies(contender: Contender, workload: Workload, snapshot: Path, timeout: float) -> dict:
    sent = {}

    def create(pod: Manifest) -> None:
        sent[pod["metadata"]["name"]] = time.monotonic()
        cluster.client.create(pod)

    with restored(snapshot) as cluster:
        process = contender(cluster, workload)
        warm_up(cluster, process, timeout)
        with (
            Bindings(cluster.client, len(workload.pending)) as bindings,
            ThreadPoolExecutor(32) as threads,
        ):
            # Each pod leaves on time, however long those before it take.
            started, requests = time.monotonic(), []
            for index, pod in enumerate(workload.pending):
                time.sleep(max(0, started + index / PODS_PER_SECOND - time.monotonic()))
                requests.append(threads.submit(create, pod))
            for request in requests:
                request.result()
            bindings.wait(process, timeout)
        wait_for_events(cluster.client, list(sent), timeout)
        refuse(violations(workload.nodes, final_pods(cluster.client, workload), list(sent)))
    waits = [bound - sent[name] for name, bound in bindings.times().items()]
    return {
        "nodes": len(workload.nodes),
        "pods": len(waits),
        "pods_per_second": (len(sent) - 1) / (max(sent.values()) - min(sent.values())),
        "median": median(waits),
        "p99": quantiles(waits, n=100, method="inclusive")[98],
        "longest": max(waits),
    }


if __name__ == "__main__":
    main()
