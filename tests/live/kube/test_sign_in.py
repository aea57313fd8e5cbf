"""Credential plugins that talk to someone, under a real terminal and with none."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from pyscheduler.kube import Credentials, CredentialsError
from pyscheduler.kube.auth import exec_plugin
from pyscheduler.testing import make_node, make_pod, wait_for

VERSION = "client.authentication.k8s.io/v1"
# It waits for the file `signed-in`, as a real one waits for a browser.
PLUGIN = """
echo run >> runs
case $KUBERNETES_EXEC_INFO in *'"interactive":true'*) mode=interactive;; *) mode=batch;; esac
echo "code ABCD, $mode" >&2
read -r typed
echo "typed [$typed]" >&2
until [ -e signed-in ]; do sleep 0.02; done
printf '{"apiVersion": "%s", "kind": "ExecCredential", "status": {"token": "%s"}}' "$0" "$1"
"""
# With no time at all for a plugin that is not attended to.
MAIN = """
import signal
from pyscheduler.cli import main
from pyscheduler.kube.auth import exec_plugin
signal.signal(signal.SIGINT, signal.default_int_handler)  # the tests may be a background job
exec_plugin._TIMEOUT = 0
main()
"""
COMMAND = [sys.executable, "-c", MAIN]


@pytest.fixture
def kubeconfig(control_plane, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(mode, script=PLUGIN):
        plugin = {"apiVersion": VERSION, "command": "sh", "interactiveMode": mode}
        plugin["args"] = ["-c", script, VERSION, control_plane.token]
        config = json.loads(control_plane.kubeconfig.read_text())
        config["users"][0]["user"] = {"exec": plugin}
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        return tmp_path / "kubeconfig"

    return write


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self._descriptor, self.screen = process, descriptor, ""

    def type(self, text):
        os.write(self._descriptor, text.encode())

    def wait_for(self, text):
        def is_shown():
            has_ended = self.process.poll() is not None
            while select.select([self._descriptor], [], [], 0)[0]:
                self.screen += os.read(self._descriptor, 65536).decode(errors="replace")
            assert text in self.screen or not has_ended, self.screen
            return text in self.screen

        wait_for(is_shown, what=repr(text))


@contextmanager
def in_terminal(command, *, piped=False):
    """As its controlling terminal. `piped` takes standard input away from it."""
    ours, theirs = pty.openpty()
    attach = f'exec 2<>{os.ttyname(theirs)}; exec "$@" >&2 {"</dev/null" if piped else "<&2"}'
    process = subprocess.Popen(["sh", "-c", attach, "sh", *command], start_new_session=True)
    try:
        yield Terminal(process, ours)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        os.close(ours)
        os.close(theirs)


@pytest.mark.parametrize("program", ["kubectl", "pyscheduler"])
@pytest.mark.parametrize(
    ("mode", "piped", "told"),
    [
        ("Never", False, "batch"),
        ("IfAvailable", False, "interactive"),
        ("IfAvailable", True, "batch"),
        ("Always", False, "interactive"),
        ("Always", True, None),
    ],
)
def test_a_sign_in_is_shown_and_waited_for(
    cluster, kubeconfig, tmp_path, program, mode, piped, told
):
    cluster.client.create_all([make_node("one"), make_pod("web")])
    command = {
        "kubectl": [cluster.binaries.path("kubectl"), "get", "--raw=/api/v1/pods"],
        "pyscheduler": [*COMMAND, "explain", "web"],
    }[program]

    with in_terminal([*command, f"--kubeconfig={kubeconfig(mode)}"], piped=piped) as terminal:
        if told is None:
            terminal.wait_for("standard input is not a terminal")
            assert (terminal.process.wait(), (tmp_path / "runs").exists()) == (1, False)
            return
        terminal.wait_for(f"code ABCD, {told}")
        terminal.type("yes\n")
        terminal.wait_for("typed [yes]" if told == "interactive" else "typed []")
        (tmp_path / "signed-in").touch()
        terminal.wait_for("web")
        assert (tmp_path / "runs").read_text() == "run\n"


def test_a_sign_in_can_be_interrupted(kubeconfig):
    with in_terminal([*COMMAND, "snapshot", f"--kubeconfig={kubeconfig('Always')}"]) as terminal:
        terminal.wait_for("code ABCD")
        terminal.type("\x03")
        terminal.wait_for("Aborted!")
        assert "Traceback" not in terminal.screen


RENEW = """
import sys
from pyscheduler.kube import Credentials
from pyscheduler.kube.auth import exec_plugin
credentials = Credentials(sys.argv[1])
exec_plugin._TIMEOUT = 600
credentials.reload(rejected=credentials.identity)
print("renewal over")
"""


def test_a_renewal_never_gets_the_terminal(kubeconfig, tmp_path):
    prompt = "if [ -e runs ]; then read -r password </dev/tty; fi"
    (tmp_path / "signed-in").touch()
    command = [sys.executable, "-c", RENEW, kubeconfig("Always", prompt + PLUGIN)]

    with in_terminal(command) as terminal:
        terminal.wait_for("code ABCD, interactive")
        terminal.type("yes\n")
        terminal.wait_for("renewal over")

    assert (tmp_path / "runs").read_text() == "run\nrun\n"
    assert terminal.screen.count("code ABCD") == 1


def test_a_renewal_that_hangs_is_ended_with_its_children(kubeconfig, tmp_path, monkeypatch):
    os.mkfifo("child")
    child = os.open("child", os.O_RDONLY | os.O_NONBLOCK)
    hang = "if [ -e runs ]; then (echo alive; sleep 60) >child & wait; fi"
    (tmp_path / "signed-in").touch()
    credentials = Credentials(kubeconfig("IfAvailable", hang + PLUGIN))
    identity = credentials.identity
    monkeypatch.setattr(exec_plugin, "_TIMEOUT", 0.2)

    def said():
        with suppress(BlockingIOError):  # while a writer lives
            return os.read(child, 4096)

    wait_for(lambda: credentials.reload(rejected=identity) is identity and said())
    wait_for(lambda: said() == b"", 10, "the plugin's child to end")
    os.close(child)


def test_with_no_terminal_the_error_has_what_the_plugin_said(kubeconfig, monkeypatch):
    monkeypatch.setattr(os, "isatty", lambda descriptor: False)
    monkeypatch.setattr(exec_plugin, "_TIMEOUT", 0.2)

    def message():
        with pytest.raises(CredentialsError, match=r"did not end within 0\.2 s") as raised:
            Credentials(kubeconfig("IfAvailable"))
        return str(raised.value)

    wait_for(lambda: "code ABCD, batch" in message(), 10)
