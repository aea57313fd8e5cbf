"""Runs pyscheduler as its container does: as PID 1, and as a user with no name and no home."""

import contextlib
import functools
import os
import subprocess
import sys
import warnings
from pathlib import Path

from pyscheduler.testing.processes import Process

_FORGET_THE_USER = ["env", *(f"-u{n}" for n in ("HOME", "LNAME", "LOGNAME", "USER", "USERNAME"))]
_NAMESPACES = ["unshare", "--map-user=65532", "--map-group=65532", "--pid", "--kill-child"]
_WITHOUT_A_USER_DATABASE = """
import pwd, runpy
pwd.getpwuid = {}.__getitem__
runpy.run_module("pyscheduler", run_name="__main__")
"""


def start(group, name, args, env=None):
    """`group` is a ControlPlane or a ProcessGroup, and `args` follow `pyscheduler`."""
    if _may_make_namespaces():
        command = [*_FORGET_THE_USER, *_NAMESPACES, sys.executable, "-m", "pyscheduler", *args]
        return FirstProcess(group.spawn(name, command, env))
    command = [*_FORGET_THE_USER, sys.executable, "-c", _WITHOUT_A_USER_DATABASE, *args]
    return group.spawn(name, command, env)


@functools.cache
def _may_make_namespaces():
    """It takes no root, but Docker and Ubuntu's AppArmor forbid it by default."""
    refusal = subprocess.run([*_NAMESPACES, "true"], capture_output=True, text=True).stderr
    if refusal:
        warnings.warn(
            f"pyscheduler will not be PID 1, and its user's name is only hidden: {refusal}",
            stacklevel=1,
        )
    return not refusal


class FirstProcess(Process):
    """The child of an `unshare --pid`, which passes on its exit status but no signal to it."""

    def __init__(self, unshare):
        super().__init__(unshare.name, unshare.popen, unshare.log_path)

    def inner_pid(self):
        """As we see it. None before it has started, and once it has ended."""
        children = self.running and Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text()
        return int(children) if children else None

    def send_signal(self, number):
        if pid := self.inner_pid():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
