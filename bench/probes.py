"""What a running contender has used, from Linux's /proc, and what pyscheduler's metrics say."""

import os
import re
from pathlib import Path

import urllib3
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from pyscheduler.testing.control_plane import ControlPlane
from pyscheduler.testing.processes import Process


def cpu_seconds(process: Process) -> float:
    """So far, of all threads and finished children."""
    after_name = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, after_name[11:15])) / os.sysconf("SC_CLK_TCK")


def resident_mib(process: Process) -> tuple[float, float]:
    """At its peak, and now."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    peak, now = (re.findall(rf"{key}:\s*(\d+)", status)[0] for key in ("VmHWM", "VmRSS"))
    return int(peak) / 1024, int(now) / 1024


def metric(cluster: ControlPlane, process: Process, name: str, **labels: str) -> list[Sample]:
    """The samples of that name that have those labels."""
    [port] = re.findall(r"--secure-port=(\d+)", " ".join(map(str, process.popen.args)))
    # Our own child, on loopback, with the certificate that it signed itself.
    urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    with urllib3.HTTPSConnectionPool("127.0.0.1", int(port), cert_reqs="NONE", timeout=60) as pool:
        reply = pool.request(
            "GET", "/metrics", headers={"Authorization": f"Bearer {cluster.token}"}
        )
    if reply.status != 200:
        raise RuntimeError(f"GET /metrics: {reply.status} {reply.data.decode()}")
    wanted = "".join(line for line in reply.data.decode().splitlines(True) if line.startswith(name))
    return [
        sample
        for family in text_string_to_metric_families(wanted)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]


def longest_pause(buckets: list[Sample]) -> float | None:
    """The lowest bound that holds every observation of a histogram, or None if it has none."""
    totals: dict[float, float] = {}
    for bucket in buckets:
        bound = float(bucket.labels["le"])
        totals[bound] = totals.get(bound, 0) + bucket.value
    everything = max(totals.values(), default=0)
    return min(b for b, count in totals.items() if count == everything) if everything else None
