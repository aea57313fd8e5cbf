import subprocess
import sys

from click.testing import CliRunner

from pyscheduler.cli.run import run


def test_a_flag_that_turns_the_election_on_has_its_timings_checked(tmp_path, monkeypatch):
    monkeypatch.setattr("pyscheduler.telemetry.logs.configure", lambda *_: None)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    config = tmp_path / "config.yaml"
    config.write_text(
        "apiVersion: kubescheduler.config.k8s.io/v1\n"
        "kind: KubeSchedulerConfiguration\n"
        "leaderElection: {leaderElect: false, renewDeadline: 1s}\n"
    )
    result = CliRunner().invoke(run, ["--config", str(config), "--leader-elect"])
    assert result.exit_code == 1
    assert "with --leader-elect, leaderElection.renewDeadline" in result.stderr


def test_a_full_disk_is_named():
    command = [sys.executable, "-m", "pyscheduler", "simulate", "--example", "-o", "json"]
    with open("/dev/full", "w") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode != 0
    assert "cannot write: No space left on device" in result.stderr
    assert "Traceback" not in result.stderr
