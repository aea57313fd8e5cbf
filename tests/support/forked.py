"""The `pyscheduler` command, forked from a process that has done its imports.

They are three quarters of what a start costs, and the tests start it hundreds of times. A test
of start-up itself, of what is imported or of memory needs a new interpreter, as e2e/ has.
"""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from pyscheduler.cli import main
from pyscheduler.testing.processes import Process

_COMMANDS = ("run", "explain", "queues", "simulate", "snapshot", "validate")
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["pyscheduler.app", "pyscheduler.testing", *(f"pyscheduler.cli.{name}" for name in _COMMANDS)]
)


def spawn(cluster, args, env=None):
    """As `cluster.spawn`. The arguments follow `pyscheduler`."""
    group = cluster._group
    log_path = group.new_log("pyscheduler")
    child = _Child(args, env, log_path, log_path, group.id)
    group.processes.append(Process("pyscheduler", child, log_path))
    return group.processes[-1]


def run(*args, env=None):
    """As `subprocess.run`, with the output captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
        child = _Child(args, env, stdout, stderr, os.getpgrp())
        try:
            status = child.wait()
        finally:
            child.kill()  # if the test has timed out
        return subprocess.CompletedProcess(args, status, stdout.read_text(), stderr.read_text())


def output(*args):
    """What a command that must succeed prints."""
    result = run(*args)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class _Child:
    """As much of a `Popen` as a `Process` uses. `env` adds to our environment."""

    def __init__(self, args, env, stdout, stderr, group):
        self.args = [*map(str, args)]
        setting = self.args, {**os.environ, **(env or {})}, stdout, stderr, group
        self._process = _CONTEXT.Process(target=_be_the_command, args=setting, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):  # its status is on the way
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _be_the_command(args, env, stdout, stderr, group):
    os.setpgid(0, group)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["pyscheduler", *args]
    main()
