"""`pyscheduler run` as a child process, seen from outside."""

import json
import sys

from urllib3.exceptions import HTTPError

from e2e import probes
from pyscheduler.testing.processes import on_free_port
from tests.support import forked

OPEN_PATHS = "/healthz,/livez,/readyz,/metrics"


class SchedulerProcess:
    """Starts at once. `config` holds KubeSchedulerConfiguration fields; `args` come last.

    `ready=False` returns without waiting for /readyz. `fork` spares it the imports.
    """

    def __init__(
        self,
        cluster,
        config=None,
        *,
        args=(),
        kubeconfig=None,
        leader_elect=False,
        verbosity=3,
        env=None,
        ready=True,
        fork=False,
    ):
        command = [
            "run",
            *("--kubeconfig", kubeconfig or cluster.kubeconfig),
            *("--config", cluster.write_scheduler_config(config or {})),
            *("--bind-address", "127.0.0.1"),
            *("--authorization-always-allow-paths", OPEN_PATHS),
            *("--logging-format", "json"),
            *("--v", str(verbosity)),
            *(() if leader_elect else ("--leader-elect=false",)),
        ]

        def start(port):
            self.port = port
            whole = [*command, "--secure-port", str(port), *args]
            if fork:
                self.process = forked.spawn(cluster, whole, env)
            else:
                python = sys.executable, "-m", "pyscheduler"
                self.process = cluster.spawn("pyscheduler", [*python, *whole], env)
            if ready:
                self.wait_until_ready()

        on_free_port(start)

    @property
    def running(self):
        return self.process.running

    def get(self, path, headers=None):
        """The response, with `.status` and `.data`."""
        return probes.get(self.port, path, headers, timeout=10)

    def is_ready(self):
        try:
            return self.get("/readyz").status == 200
        except (HTTPError, OSError):
            return False

    def wait_until_ready(self, timeout=60):
        self.process.wait_until(self.is_ready, timeout)

    def samples(self, prefix=""):
        return probes.samples(self.get("/metrics"), prefix)

    def metric(self, name, /, **labels):
        """The sum of the samples with this name and at least these labels; 0 if there are none."""
        return sum(
            sample.value
            for sample in self.samples(name)
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def log(self):
        return self.process.log()

    def log_entries(self, msg=None, **fields):
        """The JSON log lines that have this message and these fields."""
        wanted = fields if msg is None else {"msg": msg, **fields}
        whole_lines = self.log().split("\n")[:-1]
        entries = [json.loads(line) for line in whole_lines if line.startswith("{")]
        return [entry for entry in entries if wanted.items() <= entry.items()]

    def send_signal(self, number):
        self.process.send_signal(number)

    def wait(self, timeout=30):
        return self.process.wait(timeout)

    def stop(self, timeout=10):
        """Send SIGTERM, then SIGKILL after `timeout`. Return the exit status."""
        return self.process.stop(timeout)

    def kill(self):
        return self.process.kill()
