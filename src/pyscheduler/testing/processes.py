"""Child processes and a scratch folder that cannot outlive their owner."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from pyscheduler.testing.waiting import wait_for

T = TypeVar("T")

# The reaper leads the children's process group and reads a pipe that only the owner can write
# to. However the owner dies, the pipe closes. This needs no signal handler in the owner and,
# unlike PR_SET_PDEATHSIG, does not tie a child to the thread that started it.
_REAPER = """
import os, shutil, signal, sys, time
signal.signal(signal.SIGHUP, signal.SIG_IGN)
sys.stdin.read()
group = os.getpid()
if os.fork() == 0:
    os.setsid()
    os.killpg(group, signal.SIGKILL)
    time.sleep(0.2)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


class StartError(RuntimeError):
    """A process did not come up. The message ends with the last lines of its log."""


class PortTaken(StartError):
    """Something else took the port between our choosing it and the process binding it."""


class Process:
    """A child whose output goes to `log_path`."""

    def __init__(self, name: str, popen: subprocess.Popen[bytes], log_path: Path) -> None:
        self.name = name
        self.popen = popen
        self.pid = popen.pid
        self.log_path = log_path

    @property
    def running(self) -> bool:
        return self.popen.poll() is None

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def log_tail(self, lines: int = 20) -> str:
        return "\n".join(self.log().splitlines()[-lines:])

    def wait_until(self, ready: Callable[[], object], timeout: float = 90) -> None:
        """Wait for `ready`, and give up at once if the process exits."""
        try:
            wait_for(lambda: not self.running or ready(), timeout)
        except TimeoutError:
            self.kill()
            raise StartError(
                f"{self.name} was not ready after {timeout:g} s. Its log ends:\n{self.log_tail()}"
            ) from None
        if not self.running:
            error = PortTaken if "address already in use" in self.log().lower() else StartError
            raise error(
                f"{self.name} exited with status {self.popen.returncode}. "
                f"Its log ends:\n{self.log_tail()}"
            )

    def send_signal(self, number: int) -> None:
        self.popen.send_signal(number)

    def wait(self, timeout: float = 30) -> int:
        return self.popen.wait(timeout)

    def stop(self, timeout: float = 10) -> int:
        """Send SIGTERM, then SIGKILL after `timeout`. Return the exit status."""
        self.send_signal(signal.SIGTERM)
        self.send_signal(signal.SIGCONT)
        try:
            return self.wait(timeout)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        self.popen.kill()
        return self.popen.wait()


class ProcessGroup:
    """Owns `directory` and all it spawns. Both go on `close`, or when this process dies."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="pyscheduler-"))
        self.processes: list[Process] = []
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _REAPER, str(self.directory)],
            stdin=subprocess.PIPE,
            process_group=0,
        )

    @property
    def id(self) -> int:
        return self._reaper.pid

    def new_log(self, name: str) -> Path:
        handle, path = tempfile.mkstemp(".log", f"{name}-", self.directory)
        os.close(handle)
        return Path(path)

    def spawn(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> Process:
        log_path = self.new_log(name)
        with log_path.open("wb") as log:
            popen = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env={**os.environ, **(env or {})},
                process_group=self.id,
            )
        process = Process(name, popen, log_path)
        self.processes.append(process)
        return process

    def close(self) -> None:
        os.killpg(self.id, signal.SIGKILL)
        self._reaper.communicate()
        for process in self.processes:
            process.kill()
        shutil.rmtree(self.directory, ignore_errors=True)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port


def on_free_port(start: Callable[[int], T], attempts: int = 5) -> T:
    """Call `start` with a free loopback port, and with another if it raises `PortTaken`."""
    while True:
        attempts -= 1
        try:
            return start(free_port())
        except PortTaken:
            if not attempts:
                raise
