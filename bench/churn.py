"""`python -m bench.churn`: the live scheduler's memory while nothing in the cluster ever recurs."""

import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from statistics import median

import click

from bench import probes
from bench.tenants.harness import BATCH_PLUGINS
from bench.tenants.manifests import (
    HOST,
    apart,
    api_object,
    expression,
    namespace,
    prefer,
    quota,
    term,
)
from pyscheduler.testing import ControlPlane, make_node, make_pod
from pyscheduler.testing.client import ApiError

CRDS = Path(__file__).parents[1] / "deploy" / "batch" / "crds"
TENANTS_PER_SECOND, TENANTS_ALIVE = 1, 3
GANG, LONE_PODS, STUCK_PODS = 4, 8, 10
LIMIT = 1.02
URGENT = api_object("scheduling.k8s.io/v1", "PriorityClass", "urgent", "", value=9)


def tenant(number):
    """A namespace, what it needs, and its pods. Every name and value in them is new."""
    name = f"tenant-{number}"
    device = f"example.com/{name}"
    node = make_node(
        name,
        cpu=32,
        zone=name,
        labels={name: name},
        taints=[f"{name}:NoSchedule"],
        resources={device: GANG + LONE_PODS},
        images={f"{name}:1": 10**8 + number},
    )
    own = {"matchLabels": {name: "member"}}
    group_version = "scheduling.x-k8s.io/v1alpha1"
    objects = [
        node,
        quota(name, {device: str(GANG + LONE_PODS)}),
        api_object(group_version, "PodGroup", name, name, spec={"minMember": GANG}),
        api_object("policy/v1", "PodDisruptionBudget", name, name, spec={"selector": own}),
        api_object(
            "v1", "Service", name, name, spec={"clusterIP": "None", "selector": {name: "member"}}
        ),
    ]

    def pod(role, index, labels=None, resources=None, **fields):
        unique = f"{name}-{role}{index}"
        made = make_pod(
            unique,
            namespace=name,
            memory=f"{1000 + 32 * number + index}Ki",
            resources={device: 1, **(resources or {})},
            labels={name: "member", unique: unique, **(labels or {})},
            image=f"{name}:1",
            tolerations=[{"key": key, "operator": "Exists"} for key in (name, unique)],
            **fields,
        )
        port = 1024 + (32 * number + index) % 60_000
        made["spec"]["containers"][0]["ports"] = [{"containerPort": port, "hostPort": port}]
        return made

    def rules(index):
        unique = f"{name}-{index}"
        in_own_namespace = {"namespaceSelector": {"matchLabels": {name: name}}}
        spread = {"maxSkew": 99, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": own}
        return [
            {"affinity": apart([term(HOST, expression(unique, "Exists")) | in_own_namespace])},
            {"affinity": prefer([term(unique, expression(name, "NotIn", unique))])},
            {"topologySpreadConstraints": [spread | {"topologyKey": name}]},
            {"nodeSelector": {name: name}},
        ][index % 4]

    indexes = count()
    pods = [pod("g", next(indexes), {"scheduling.x-k8s.io/pod-group": name}) for _ in range(GANG)]
    pods += [pod("p", index := next(indexes), **rules(index)) for _ in range(LONE_PODS)]
    for _ in range(STUCK_PODS):
        index = next(indexes)
        absent = {f"example.com/{name}-{index}": 1}
        pods.append(pod("s", index, None, absent, priorityClassName="urgent", **rules(index)))
    return namespace(name, **{name: name}), objects, pods


def arrive(client, number):
    home, objects, pods = tenant(number)
    client.create(home)
    client.create_all(objects)
    client.create_all(pods)


def leave(client, number):
    home, objects, pods = tenant(number)
    name = home["metadata"]["name"]

    def delete(manifest):
        client.delete(manifest["kind"], manifest["metadata"]["name"], name)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(delete, [*pods, *objects]))
    # No controller is here to finish the namespace off.
    client.replace(client.delete("Namespace", name) | {"spec": {}}, subresource="finalize")
    with suppress(ApiError):
        client.delete("Namespace", name)


def placed(cluster, scheduler):
    name = "scheduler_schedule_attempts_total"
    return round(sum(s.value for s in probes.metric(cluster, scheduler, name, result="scheduled")))


@click.command(context_settings={"show_default": True})
@click.option("--minutes", type=click.IntRange(1, 120), default=10, help="How long to run.")
def main(minutes):
    """Tenants come and go under the batch profile, each with a node, a gang and lone pods.

    Bounded records fill at first, and memory falls at each collection. So the
    median of the run's last 30% is compared with that of the 30% before.
    """
    with ControlPlane(kubelet=False) as cluster:
        client = cluster.client
        cluster.kubectl("apply", "-k", CRDS)
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        client.create(URGENT)
        scheduler = cluster.start_pyscheduler({"profiles": [{"plugins": BATCH_PLUGINS}]})
        click.echo("| Minute | Tenants so far | Pods placed | Resident MiB |\n|---|---|---|---|")
        alive, tenths = deque(), [[] for _ in range(10)]
        started, minute, number = time.monotonic(), 0, 0
        while minute <= minutes:
            next_due = time.monotonic() + 1 / TENANTS_PER_SECOND  # a late one is not made up for
            arrive(client, number)
            alive.append(number)
            number += 1
            if len(alive) > TENANTS_ALIVE:
                leave(client, alive.popleft())
            elapsed, (_, mib) = time.monotonic() - started, probes.resident_mib(scheduler)
            tenths[min(int(elapsed / (6 * minutes)), 9)].append(mib)
            if elapsed >= 60 * minute:
                click.echo(
                    f"| {minute} | {number:,} | {placed(cluster, scheduler):,} | {mib:.1f} |"
                )
                minute += 1
            time.sleep(max(0, next_due - time.monotonic()))
        if placed(cluster, scheduler) < 0.95 * (number - TENANTS_ALIVE) * (GANG + LONE_PODS):
            raise click.ClickException("the scheduler did not place the pods that fit")
    ratio = median(chain(*tenths[7:])) / median(chain(*tenths[4:7]))
    click.echo(f"\nMemory in the last 30% / in the 30% before: {ratio:.3f} (limit {LIMIT})")
    sys.exit(ratio > LIMIT)


if __name__ == "__main__":
    main()
