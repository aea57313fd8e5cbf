"""`python -m bench.simulation`: how `pyscheduler simulate` grows with pods and with nodes,
and what one large Deployment costs beside release 0.1.0.
"""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import median

import click

from bench import targets
from pyscheduler.testing.builders import make_node, make_pod

NODES, PODS, DECISIONS = 5_000, 150_000, 2_000
NODE_COUNTS = (50, 500, 5_000, 50_000)
REPLICAS = 50_000
RELEASE, RELEASE_COMMIT = "0.1.0", "d23f4ea"
REPOSITORY = Path(__file__).parents[1]

# Reading the nodes would hide the decisions, so this times only what comes after it.
TIME_DECISIONS = """
import sys, time
from pathlib import Path
from pyscheduler.loader import load_plugins
from pyscheduler.offline.manifests.inputs import Inputs
from pyscheduler.offline.manifests.reader import read_manifests
from pyscheduler.offline.world.setup import Setup
from pyscheduler.offline.simulate.simulation import Simulation

setup = Setup.load(None, load_plugins(()))
simulation, times = Simulation(setup), []
simulation.scheduler.observers.append(lambda _: times.append(time.process_time()))
simulation.load(Inputs.of(read_manifests([Path(sys.argv[1])]), setup.resources))
simulation.settle()
assert not simulation.outcome().pending
print((times[-1] - times[0]) / (len(times) - 1))
simulation.close()
"""


def write_cluster(path, nodes, pods):
    """Pending pods of mixed sizes in groups of 30. Every fifth group spreads over the zones."""
    random = Random(1)
    with path.open("w") as file:
        file.write('{"apiVersion": "v1", "kind": "List", "items": [\n')
        file.write(",\n".join(json.dumps(_node(number)) for number in range(nodes)))
        for number in range(pods):
            group = number // 30
            labels = {"app": f"app-{group}"}
            spread = {
                "maxSkew": 1,
                "topologyKey": "topology.kubernetes.io/zone",
                "whenUnsatisfiable": "DoNotSchedule",
                "labelSelector": {"matchLabels": labels},
            }
            pod = make_pod(
                f"pod-{number}",
                cpu=random.choice(["100m", "250m", "500m", "1"]),
                memory=random.choice(["256Mi", "1Gi", "2Gi"]),
                labels=labels,
                topologySpreadConstraints=[] if group % 5 else [spread],
            )
            file.write(",\n" + json.dumps(pod))
        file.write("]}\n")


def write_deployment(path, nodes, replicas):
    pod = make_pod("web", cpu="250m", memory="512Mi", labels={"app": "web"})
    labels = pod["metadata"]["labels"]
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "namespace": "default"},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod["spec"]},
        },
    }
    items = [*map(_node, range(nodes)), deployment]
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))


def _node(number):
    return make_node(f"node-{number}", cpu=32, memory="128Gi", zone=f"zone-{number % 3}")


def extract_source(commit, directory):
    """That commit's src/, as a folder in `directory`."""
    command = ["git", "-C", REPOSITORY, "archive", commit, "src"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        reason = archive.stderr.decode().strip()
        raise click.ClickException(f"this needs a clone that has commit {commit}: {reason}")
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return directory / "src"


def environment_for(source):
    """The environment in which Python takes pyscheduler from `source`, and not as installed."""
    compileall.compile_dir(source, quiet=1)  # or compiling it would count as its CPU
    environment = {**os.environ, "PYTHONPATH": str(source)}
    command = [sys.executable, "-c", "import pyscheduler; print(pyscheduler.__file__)"]
    imported = Path(subprocess.check_output(command, env=environment, text=True).strip())
    if not imported.is_relative_to(source):
        raise click.ClickException(f"Python takes pyscheduler from {imported}, not from {source}")
    return environment


def run_command(path, pods, environment=None):
    """Seconds, CPU seconds and peak MiB of the whole command."""
    command = [sys.executable, "-m", "pyscheduler", "simulate", "-f", path, "-o", "json"]
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        if process.returncode or sum(bool(p["node"]) for p in json.load(output)["pods"]) != pods:
            raise click.ClickException(f"simulate did not place all {pods:,} pods")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return seconds, usage.ru_utime + usage.ru_stime, peak


def growth(directory, scale):
    path, nodes = directory / "cluster.json", round(NODES * scale)
    click.echo("| Nodes | Pods | Seconds | CPU seconds | Peak MiB |\n|---|---|---|---|---|")
    for pods in (round(PODS * scale / 10), round(PODS * scale)):
        write_cluster(path, nodes, pods)
        seconds, cpu, peak = run_command(path, pods)
        click.echo(f"| {nodes:,} | {pods:,} | {seconds:.1f} | {cpu:.1f} | {peak:,.0f} |")
    click.echo("\n| Nodes | CPU per decision, with its binding |\n|---|---|")
    for nodes in (each for each in NODE_COUNTS if each <= max(NODE_COUNTS) * scale):
        write_cluster(path, nodes, DECISIONS)
        each = float(subprocess.check_output([sys.executable, "-c", TIME_DECISIONS, path]))
        click.echo(f"| {nodes:,} | {each * 1e6:,.0f} µs |")
    click.echo()


def replicas(directory, scale, runs):
    """The CPU that this source takes for one Deployment, over that which the release takes."""
    path, nodes, pods = directory / "deployment.json", round(NODES * scale), round(REPLICAS * scale)
    write_deployment(path, nodes, pods)
    environments = {
        f"Release {RELEASE}": environment_for(extract_source(RELEASE_COMMIT, directory)),
        "This source": environment_for(REPOSITORY / "src"),
    }
    measured = {name: [] for name in environments}
    # Taking turns spreads any drift in the machine's speed over both.
    for name in [*environments] * runs:
        measured[name].append(run_command(path, pods, environments[name]))
    title = f"{pods:,} replicas on {nodes:,} nodes"
    click.echo(f"| {title} | Seconds | CPU seconds | Peak MiB |\n|---|---|---|---|")
    cpu_seconds = []
    for name, its_runs in measured.items():
        seconds, cpu, peak = map(median, zip(*its_runs, strict=True))
        click.echo(f"| {name} | {seconds:.1f} | {cpu:.1f} | {peak:,.0f} |")
        cpu_seconds.append(cpu)
    released, ours = cpu_seconds
    return ours / released


@click.command(context_settings={"show_default": True})
@click.option("--scale", type=click.FloatRange(0.01, 1), default=1.0, help="Of the full size.")
@click.option("--only", type=click.Choice(["growth", "replicas"]), help="Run just this case.")
@click.option("--runs", type=click.IntRange(1), default=3, help="Runs of the replicas case.")
def main(scale, only, runs):
    """Each figure comes from a process of its own.

    Fails if at full size the replicas take too much of the CPU that release 0.1.0 takes.
    """
    with tempfile.TemporaryDirectory() as directory:
        if only != "replicas":
            growth(Path(directory), scale)
        if only != "growth":
            ratio, limit = replicas(Path(directory), scale, runs), targets.REPLICAS
            click.echo(f"\nCPU over the release's: {ratio:.3f} ({limit.sign} {limit.bound:g})")
            if scale == 1 and not limit.holds(ratio):
                raise click.ClickException("the replicas take too much CPU")


if __name__ == "__main__":
    main()
