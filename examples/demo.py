"""Schedule a small workload on a local control plane, and show where each pod went."""

import contextlib
import shlex
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from pyscheduler.testing.binaries import BinariesNotFound
from pyscheduler.testing.client import Manifest
from pyscheduler.testing.control_plane import ControlPlane
from pyscheduler.testing.processes import Process, StartError
from pyscheduler.testing.waiting import wait_for

GPU = "example.com/gpu"
ROOT = Path(__file__).parents[1]
WITH_GANGS = ("--config", str(ROOT / "examples" / "gangs" / "config.yaml"))  # a later one wins


@dataclass
class Example:
    name: str
    asks_for: str
    allowed_nodes: set[str]  # none if the pod should stay pending
    container: Manifest = field(default_factory=dict)
    spec: Manifest = field(default_factory=dict)
    gang: str = ""

    def manifest(self) -> Manifest:
        container = {"name": "main", "image": "pause:3.10", **needs(cpu="500m"), **self.container}
        spec = {"schedulerName": "pyscheduler", "containers": [container], **self.spec}
        labels = {"scheduling.x-k8s.io/pod-group": self.gang} if self.gang else {}
        return {"kind": "Pod", "metadata": {"name": self.name, "labels": labels}, "spec": spec}


def needs(**resources: str) -> Manifest:
    return {"resources": {"requests": resources, "limits": resources}}


def node(name: str, *, labels=None, spec=None, resources=None) -> Manifest:
    allocatable = {"cpu": "4", "memory": "16Gi", "pods": "110", **(resources or {})}
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": spec or {},
        "status": {
            "capacity": allocatable,
            "allocatable": allocatable,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


NODES = [
    node("general"),
    node("ssd", labels={"disk": "ssd"}),
    node("gpu", spec={"taints": [{"key": "gpu", "effect": "NoSchedule"}]}, resources={GPU: "1"}),
    node("cordoned", spec={"unschedulable": True}),
]
OPEN_NODES = {"general", "ssd"}
PORT_80 = {"ports": [{"containerPort": 80, "hostPort": 80}]}
PORT_90 = {"ports": [{"containerPort": 90, "hostPort": 90}]}
EXAMPLES = [
    Example("database", "label disk=ssd", {"ssd"}, spec={"nodeSelector": {"disk": "ssd"}}),
    Example(
        "trainer",
        "a GPU, on a tainted node",
        {"gpu"},
        needs(**{GPU: "1"}),
        {"tolerations": [{"key": "gpu", "operator": "Exists"}]},
    ),
    *(Example(f"ingress-{i}", "host port 80", OPEN_NODES, PORT_80) for i in (1, 2)),
    *(Example(f"web-{i}", "half a CPU", OPEN_NODES) for i in (1, 2, 3)),
    Example("too-big", "64 CPUs", set(), needs(cpu="64")),
    *(Example(f"pair-{i}", "a gang of 2", OPEN_NODES, gang="pair") for i in (1, 2)),
    *(Example(f"trio-{i}", "a gang of 3, port 90", set(), PORT_90, gang="trio") for i in (1, 2, 3)),
]
GANGS = [
    {
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": {"name": name},
        "spec": {"minMember": size},
    }
    for name, size in (("pair", 2), ("trio", 3))
]


def verdict(pod: Manifest) -> str:
    """Why the scheduler left it pending."""
    conditions = pod["status"].get("conditions", ())
    return "".join(each.get("message", "") for each in conditions if each["type"] == "PodScheduled")


def is_settled(pod: Manifest) -> bool:
    """Whether it has started, or has been told why not."""
    return pod["status"]["phase"] != "Pending" if "nodeName" in pod["spec"] else bool(verdict(pod))


def settled_pods(cluster: ControlPlane, timeout: float) -> dict[str, Manifest]:
    """The pods by name. Under a user's profiles and plugins, some may never get a verdict."""
    with contextlib.suppress(TimeoutError):
        wait_for(lambda: all(map(is_settled, cluster.client.list("Pod"))), timeout)
    return {pod["metadata"]["name"]: pod for pod in cluster.client.list("Pod")}


def show(console: Console, pods: dict[str, Manifest]) -> None:
    table = Table("Pod", "Asks for", Column("Node", style="green"), "Status", box=box.SIMPLE_HEAD)
    for example in EXAMPLES:
        pod = pods[example.name]
        phase = Text(pod["status"]["phase"], "" if "nodeName" in pod["spec"] else "yellow")
        table.add_row(example.name, example.asks_for, pod["spec"].get("nodeName"), phase)
    console.print(table)
    by_reason = defaultdict(list)
    for name, pod in pods.items():
        if "nodeName" not in pod["spec"]:
            reason = verdict(pod) or "a plugin holds it, or no profile is named pyscheduler"
            by_reason[reason].append(name)
    for reason, names in by_reason.items():
        who = f"{', '.join(names)} {'are' if names[1:] else 'is'} pending: "
        console.print(Text.assemble((who, "yellow"), reason), soft_wrap=True)


def surprises(pods: dict[str, Manifest]) -> list[str]:
    nodes = {name: pod["spec"].get("nodeName") for name, pod in pods.items()}
    found = [
        f"{example.name} should not be {f'on {host}' if host else 'pending'}"
        for example in EXAMPLES
        if (host := nodes[example.name]) not in (example.allowed_nodes or {None})
    ]
    if nodes["ingress-1"] and nodes["ingress-1"] == nodes["ingress-2"]:
        found.append("two pods have the same host port on one node")
    if "2 Insufficient cpu" not in verdict(pods["too-big"]):
        found.append("too-big's message should say that two nodes lack CPU")
    return found


@click.command()
@click.option("--keep", is_flag=True, help="Leave the cluster and the scheduler up until Ctrl-C.")
@click.argument("scheduler_args", nargs=-1)
def main(keep: bool, scheduler_args: tuple[str, ...]) -> None:
    """Schedule a small workload on a local control plane.

    Arguments after -- go to `pyscheduler run`, such as --config FILE --plugin-dir DIR.
    """
    console = Console(highlight=False, markup=False)
    console.print("Starting etcd and kube-apiserver")
    try:
        with ControlPlane() as cluster:
            cluster.kubectl("apply", "-k", ROOT / "deploy" / "batch" / "crds")
            cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
            cluster.client.create_all(
                [*NODES, *GANGS, *(example.manifest() for example in EXAMPLES)]
            )
            console.print(f"Starting pyscheduler for {len(EXAMPLES)} pods and {len(NODES)} nodes")
            scheduler = cluster.start_pyscheduler(args=[*WITH_GANGS, *scheduler_args])
            pods = settled_pods(cluster, timeout=10 if scheduler_args else 60)
            show(console, pods)
            # With a user's own configuration, any outcome may be the right one.
            if not scheduler_args and (found := surprises(pods)):
                raise click.ClickException("; ".join(found))
            if keep:
                keep_up(cluster, scheduler)
    except (BinariesNotFound, StartError, TimeoutError) as error:
        raise click.ClickException(str(error)) from None


def keep_up(cluster: ControlPlane, scheduler: Process) -> None:
    """Pass on the scheduler's log, where a reload and a plugin's mistakes show."""
    with contextlib.suppress(KeyboardInterrupt), scheduler.log_path.open(errors="replace") as log:
        click.echo(
            "\nThe cluster stays up until Ctrl-C. In another terminal:\n\n"
            f"  export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}\n"
            f"  export PATH={shlex.quote(str(cluster.binaries.directory))}:$PATH\n"
            "  kubectl describe pod too-big\n\n"
            "The scheduler's log:\n"
        )
        while scheduler.running:
            click.echo(log.read(), nl=False)
            time.sleep(0.2)
        click.echo(log.read(), nl=False)
        raise click.ClickException(f"pyscheduler exited with status {scheduler.wait()}")


if __name__ == "__main__":
    main()
