"""`python -m bench.slow_replies`: a distant API server, and a webhook that never answers."""

import socket
import sys
import time
from pathlib import Path
from statistics import median

import click
from yarl import URL

from bench import report
from bench.bulk import create_many
from bench.command import Bench, bench_command
from bench.contenders import CONTENDERS, Contender
from bench.measure import measure, restored, warm_up
from bench.targets import Limit
from bench.workloads import Workload
from bench.workloads.placement import plain
from pyscheduler.testing import ControlPlane, make_pod

SCHEDULERS = ("pyscheduler", "kube-scheduler")
ROUND_TRIP = 0.1
DISTANT_SPEED = Limit("speed", 1.4, "≥")
LONGEST_WAIT = Limit("seconds", 3, "≤")
HANGING_PODS = (300, 5000)
# Long enough for the webhook's default timeout of 10 s to come round twice.
PROBING_SECONDS = 25


@bench_command
@click.option("--runs", type=click.IntRange(1), default=3, help="Runs of the distant backlog.")
def main(bench: Bench, runs: int) -> None:
    """Drain the plain backlog 100 ms away, and time pods beside Bindings that hang."""
    workload, scale = bench.backlogs.build(plain), bench.backlogs.scale
    with (
        bench.backlogs.snapshot("plain", workload) as backlog,
        bench.backlogs.snapshot("plain-nodes", Workload(workload.nodes, [])) as only_nodes,
    ):
        if bench.prepare:
            return
        seconds = {name: [] for name in SCHEDULERS}
        for name in SCHEDULERS * runs:
            run = measure(far_away(CONTENDERS[name]), workload, backlog, bench.timeout)
            seconds[name].append(run.seconds)
            click.echo(f"distant, {name}: {run.seconds:.2f} s", err=True)
        ours, theirs = (median(seconds[name]) for name in SCHEDULERS)
        rows = [("Backlog at a round trip of 100 ms", ours, theirs, DISTANT_SPEED, theirs / ours)]
        for count in (max(1, round(each * scale)) for each in HANGING_PODS):
            ours, theirs = (
                longest_wait(CONTENDERS[name], workload, only_nodes, count, bench.timeout)
                for name in SCHEDULERS
            )
            rows.append(
                (f"Longest wait beside {count:,} that hang", ours, theirs, LONGEST_WAIT, ours)
            )
    cells = [
        [
            case,
            f"{ours:.2f}",
            f"{theirs:.2f}",
            f"{limit.ratio} {value:.2f} ({limit.sign} {limit.bound})",
        ]
        for case, ours, theirs, limit, value in rows
    ]
    report.show(report.Table("Slow replies, in seconds", ["Case", *SCHEDULERS, "Limit"], cells))
    if scale == 1 and not all(limit.holds(value) for *_, limit, value in rows):
        raise click.ClickException("a case is short of its limit")


def far_away(contender: Contender) -> Contender:
    def start(cluster: ControlPlane, workload: Workload):
        script, port = Path(__file__).with_name("relay.py"), URL(cluster.url).port
        relay = cluster.spawn("relay", [sys.executable, script, str(port), str(ROUND_TRIP)])
        relay.wait_until(lambda: relay.log().endswith("\n"))
        cluster.kubeconfig = cluster.write_kubeconfig(
            server=f"https://127.0.0.1:{int(relay.log())}"
        )
        return contender(cluster, workload)

    return start


def longest_wait(
    contender: Contender, workload: Workload, snapshot: Path, hanging: int, timeout: float
) -> float:
    """Of pods created one after another, right after those of a namespace whose Bindings hang."""
    with restored(snapshot) as cluster, socket.create_server(("127.0.0.1", 0)) as never_answers:
        client = cluster.client
        client.create({"kind": "Namespace", "metadata": {"name": "broken"}})
        client.create(_webhook(never_answers.getsockname()[1]))
        _act_as_a_service_account(cluster)
        warm_up(cluster, contender(cluster, workload), timeout)
        pods = [make_pod(f"p{n}", namespace="broken", cpu="10m") for n in range(hanging)]
        create_many(cluster, "Pod", pods)
        waits, began = [], time.monotonic()
        while (created := time.monotonic()) < began + PROBING_SECONDS:
            name = client.create(make_pod(f"other-{len(waits)}", cpu="10m"))["metadata"]["name"]
            try:
                cluster.wait_until_bound(name, timeout=60)
            except TimeoutError:
                return float("inf")
            waits.append(time.monotonic() - created)
            time.sleep(0.2)
        if client.list("Pod", "broken", fields="spec.nodeName!="):
            raise click.ClickException("the webhook let a Binding through")
    return max(waits)


def _webhook(port: int) -> dict:
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    webhook = {
        "name": "silent.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": f"https://127.0.0.1:{port}"},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "broken"}},
        "rules": [{**rule, "resources": ["pods/binding"]}],
    }
    metadata = {"name": "silent"}
    return {"kind": "ValidatingWebhookConfiguration", "metadata": metadata, "webhooks": [webhook]}


def _act_as_a_service_account(cluster: ControlPlane) -> None:
    """The administrator is exempt from the server's own limits on requests in flight."""
    cluster.kubectl("create", "serviceaccount", "scheduler")
    grant = ("--clusterrole=cluster-admin", "--serviceaccount=default:scheduler")
    cluster.kubectl("create", "clusterrolebinding", "scheduler", *grant)
    cluster.kubeconfig = cluster.write_kubeconfig(token=cluster.service_account_token("scheduler"))


if __name__ == "__main__":
    main()
