"""`python -m bench.simulation`: how `pyscheduler simulate` grows with pods and with nodes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

import click

from pyscheduler.testing.builders import make_node, make_pod

NODES, PODS, DECISIONS = 5_000, 150_000, 2_000
NODE_COUNTS = (50, 500, 5_000, 50_000)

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
        for number in range(nodes):
            node = make_node(f"node-{number}", cpu=32, memory="128Gi", zone=f"zone-{number % 3}")
            file.write(",\n" * bool(number) + json.dumps(node))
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


def run_command(path, pods):
    """Seconds, CPU seconds and peak MiB of the whole command."""
    command = [sys.executable, "-m", "pyscheduler", "simulate", "-f", path, "-o", "json"]
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        if process.returncode or sum(bool(p["node"]) for p in json.load(output)["pods"]) != pods:
            raise click.ClickException(f"simulate did not place all {pods:,} pods")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return seconds, usage.ru_utime + usage.ru_stime, peak


@click.command(context_settings={"show_default": True})
@click.option("--scale", type=click.FloatRange(0.01, 1), default=1.0, help="Of the full size.")
def main(scale):
    """Each figure comes from a process of its own."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "cluster.json")
        nodes = round(NODES * scale)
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


if __name__ == "__main__":
    main()
