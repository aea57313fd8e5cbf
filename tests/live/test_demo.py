import re
import signal
import subprocess
import sys
from pathlib import Path

DEMO = [sys.executable, Path(__file__).parents[2] / "examples" / "demo.py"]


def heed_ctrl_c():
    """A shell starts background jobs, and so their children, with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def running_gangs(text):
    """By name, each one's queue and rack. Both of its members must run, and in the same rack."""
    rows = re.findall(r"(?m)^(\w+)-\d +(\w+) +4 +(r\d) +gpu-\d +Running", text)
    assert all(rows.count(row) == 2 for row in rows)
    return {gang: (queue, rack) for gang, queue, rack in rows}


def test_the_demo_shows_two_teams_gangs_and_stays_up_until_interrupted():
    with subprocess.Popen(
        [*DEMO, "--keep"], stdout=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c
    ) as demo:
        try:
            output = ""
            for line in demo.stdout:
                output += line
                if "KUBECONFIG=" in line:
                    break
            borrowing, reclaiming = output.split("2. Team speech")
            before, after = running_gangs(borrowing), running_gangs(reclaiming)
            assert sorted(before.values()) == [("vision", "r1"), ("vision", "r2")]
            assert re.search(r'gang "\w+" waits: needs 2 nodes in one rack', borrowing)

            (victim,) = before.keys() - after.keys()
            assert after["listen"] == ("speech", before[victim][1])
            assert f"{victim}-1, {victim}-2: Reclaimed for job default/listen" in reclaiming
            assert len(re.findall(r"nvidia.com/gpu +8 +8 +0 ", reclaiming)) == 2

            kubeconfig = Path(re.search(r"KUBECONFIG=(.+)", output)[1])
            assert kubeconfig.exists()
            demo.send_signal(signal.SIGINT)
            assert demo.wait(30) == 0
            assert not kubeconfig.exists()
        finally:
            demo.kill()


def test_the_demo_fails_with_the_log_of_a_scheduler_that_does_not_start():
    result = subprocess.run([*DEMO, "--", "--no-such-flag"], capture_output=True, text=True)
    assert result.returncode == 1
    assert re.search(r"(?s)pyscheduler exited.*--no-such-flag", result.stderr)
    assert "Traceback" not in result.stderr
