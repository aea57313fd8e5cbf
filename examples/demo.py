"""Two teams share GPUs on a local control plane, and each of their jobs runs in one rack."""

import contextlib
import shlex
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import click
from rich.console import Console
from rich.table import Table

from pyscheduler.testing import BinariesNotFound, ControlPlane, make_node, make_pod, wait_for
from pyscheduler.testing.client import Manifest
from pyscheduler.testing.processes import Process, StartError

CRDS = Path(__file__).parents[1] / "deploy" / "batch" / "crds"
GPU, RACK = "nvidia.com/gpu", "example.com/rack"
QUEUE, GANG = "pyscheduler.io/queue", "scheduling.x-k8s.io/pod-group"
PLUGINS = {
    "enabled": [{"name": "Coscheduling"}, {"name": "FairShare"}],
    "disabled": [{"name": "PrioritySort"}],  # Coscheduling sorts the queue
}
CONFIG = {"profiles": [{"schedulerName": "pyscheduler", "plugins": {"multiPoint": PLUGINS}}]}

NODES = [
    make_node(f"gpu-{n}", resources={GPU: 4}, labels={RACK: rack}, taints=[f"{GPU}:NoSchedule"])
    for n, rack in enumerate(["r1", "r2", "r1", "r2"], start=1)
]
NODES += [make_node("general"), make_node("ssd", labels={"disk": "ssd"})]  # for your own pods
TEAMS = ("vision", "speech")
QUEUES = [
    {
        "apiVersion": "pyscheduler.io/v1alpha1",
        "kind": "Queue",
        "metadata": {"name": team},
        "spec": {"namespaces": ["default"], "guaranteed": {GPU: 8}},
    }
    for team in TEAMS
]

console = Console(highlight=False, markup=False)


def job(name: str, team: str) -> list[Manifest]:
    """A gang of two pods with four GPUs each, which must share a rack."""
    group = {
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": {"name": name, "annotations": {"pyscheduler.io/required-topology": RACK}},
        "spec": {"minMember": 2},
    }
    pod = {
        "resources": {GPU: 4},
        "labels": {QUEUE: team, GANG: name},
        "tolerations": [{"key": GPU, "operator": "Exists"}],
    }
    return [group, *(make_pod(f"{name}-{n}", **pod) for n in (1, 2))]


def verdict(pod: Manifest) -> str:
    """Why the scheduler left it pending."""
    conditions = pod["status"].get("conditions", ())
    return "".join(each.get("message", "") for each in conditions if each["type"] == "PodScheduled")


def all_have_answers(cluster: ControlPlane) -> bool:
    pods = cluster.client.list("Pod")
    return all(pod["status"]["phase"] == "Running" or verdict(pod) for pod in pods)


def running_pods(cluster: ControlPlane, team: str) -> int:
    return len(cluster.client.list("Pod", labels=f"{QUEUE}={team}", fields="status.phase=Running"))


def gpus_in_status(cluster: ControlPlane, team: str) -> int:
    return int(cluster.client.get("Queue", team).get("status", {}).get("used", {}).get(GPU, 0))


def evictions(cluster: ControlPlane) -> list[Manifest]:
    return cluster.client.list("v1/Event", fields="reason=Preempted")


def show(cluster: ControlPlane, newcomer: str) -> None:
    """Print the pods, why those of the team that came last wait, and why any were evicted."""
    racks = {
        node["metadata"]["name"]: node["metadata"]["labels"].get(RACK)
        for node in cluster.client.list("Node")
    }
    table = Table("POD", "QUEUE", "GPUS", "RACK", "NODE", "STATUS", box=None, pad_edge=False)
    told = defaultdict(list)
    for pod in cluster.client.list("Pod"):
        name, team = pod["metadata"]["name"], pod["metadata"]["labels"][QUEUE]
        gpus = pod["spec"]["containers"][0]["resources"]["limits"][GPU]
        node = pod["spec"].get("nodeName")
        cells = name, team, gpus, racks.get(node), node, pod["status"]["phase"]
        table.add_row(*cells, style="" if node else "yellow")
        if team == newcomer and not node and verdict(pod):
            told[verdict(pod)].append(name)
    for event in evictions(cluster):
        told[event["message"]].append(event["involvedObject"]["name"])
    console.print(table, "")
    for message, names in told.items():
        console.print(f"{', '.join(sorted(names))}: {message}\n", soft_wrap=True)


def play(cluster: ControlPlane, own_args: tuple[str, ...]) -> Process:
    def settle(team: str, expected: Callable[[], bool]) -> None:
        if own_args:  # with a user's own profiles and plugins, any outcome may be the right one
            with contextlib.suppress(TimeoutError):
                wait_for(lambda: all_have_answers(cluster), 5)
        else:
            wait_for(
                lambda: expected() and all_have_answers(cluster), 60, f"{team} to get its GPUs"
            )
        show(cluster, team)

    def shared_evenly() -> bool:
        return len(evictions(cluster)) == 2 and all(
            running_pods(cluster, team) == 2 and gpus_in_status(cluster, team) == 8
            for team in TEAMS
        )

    cluster.kubectl("apply", "-k", CRDS)
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")

    console.print("\n1. Team vision submits gangs that each need one rack.\n", style="bold")
    gangs = [*job("detect", "vision"), *job("segment", "vision"), *job("track", "vision")]
    cluster.client.create_all([*QUEUES, *gangs, *NODES])
    scheduler = cluster.start_pyscheduler(CONFIG, own_args)
    settle("vision", lambda: running_pods(cluster, "vision") == 4)

    console.print("2. Team speech submits a gang too.\n", style="bold")
    for manifest in job("listen", "speech"):
        cluster.client.create(manifest)
    settle("speech", shared_evenly)
    console.print(cluster.kubectl("get", "queues"), soft_wrap=True)
    return scheduler


@click.command()
@click.option("--keep", is_flag=True, help="Leave the cluster and the scheduler up until Ctrl-C.")
@click.argument("scheduler_args", nargs=-1)
def main(keep: bool, scheduler_args: tuple[str, ...]) -> None:
    """Show two teams sharing GPUs on a local control plane.

    Arguments after -- go to `pyscheduler run`, such as --config FILE --plugin-dir DIR. The demo's
    pods name the profile pyscheduler.
    """
    console.print("Starting etcd and kube-apiserver")
    try:
        with ControlPlane() as cluster:
            scheduler = play(cluster, scheduler_args)
            if keep:
                keep_up(cluster, scheduler)
    except (BinariesNotFound, StartError, TimeoutError) as error:
        raise click.ClickException(str(error)) from None


def keep_up(cluster: ControlPlane, scheduler: Process) -> None:
    """Pass on the scheduler's log, where a reload and a plugin's mistakes show."""
    with contextlib.suppress(KeyboardInterrupt), scheduler.log_path.open(errors="replace") as log:
        click.echo(
            "The cluster stays up until Ctrl-C. In another terminal:\n\n"
            f"  export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}\n"
            f"  export PATH={shlex.quote(str(cluster.binaries.directory))}:$PATH\n"
            "  kubectl get pods -o wide\n\n"
            "The scheduler's log:\n"
        )
        while scheduler.running:
            click.echo(log.read(), nl=False)
            time.sleep(0.2)
        click.echo(log.read(), nl=False)
        raise click.ClickException(f"pyscheduler exited with status {scheduler.wait()}")


if __name__ == "__main__":
    main()
