"""`pyscheduler run` as a child process, seen from outside."""

import contextlib
import json
import sys

from prometheus_client.parser import text_string_to_metric_families
from urllib3.connection import HTTPSConnection
from urllib3.exceptions import HTTPError

from pyscheduler.testing.processes import on_free_port

OPEN_PATHS = "/healthz,/livez,/readyz,/metrics"


class SchedulerProcess:
    """Starts at once. `config` holds KubeSchedulerConfiguration fields; `args` come last.

    `ready=False` returns without waiting for /readyz.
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
    ):
        command = [
            *(sys.executable, "-m", "pyscheduler", "run"),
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
            self.process = cluster.spawn("pyscheduler", whole, env)
            if ready:
                self.wait_until_ready()

        on_free_port(start)

    @property
    def running(self):
        return self.process.running

    def get(self, path, headers=None):
        """The response, with `.status` and `.data`."""
        # The scheduler signs its own certificate, so there is nothing to verify it by.
        connection = HTTPSConnection("127.0.0.1", self.port, cert_reqs="CERT_NONE", timeout=10)
        with contextlib.closing(connection):
            connection.request("GET", path, headers=headers)
            return connection.getresponse()

    def is_ready(self):
        try:
            return self.get("/readyz").status == 200
        except (HTTPError, OSError):
            return False

    def wait_until_ready(self, timeout=60):
        self.process.wait_until(self.is_ready, timeout)

    def samples(self):
        response = self.get("/metrics")
        assert response.status == 200, response.data
        families = text_string_to_metric_families(response.data.decode())
        return [sample for family in families for sample in family.samples]

    def metric(self, name, /, **labels):
        """The sum of the samples with this name and at least these labels; 0 if there are none."""
        return sum(
            sample.value
            for sample in self.samples()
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
