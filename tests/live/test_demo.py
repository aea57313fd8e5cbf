import re
import signal
import subprocess
import sys
from pathlib import Path

DEMO = [sys.executable, Path(__file__).parents[2] / "examples" / "demo.py"]


def heed_ctrl_c():
    """A shell starts background jobs, and so their children, with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_the_demo_shows_its_pods_and_stays_up_until_interrupted():
    with subprocess.Popen(
        [*DEMO, "--keep"], stdout=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c
    ) as demo:
        try:
            output = ""
            for line in demo.stdout:
                output += line
                if "KUBECONFIG=" in line:
                    break
            assert re.search(r"database .* ssd +Running", output)
            assert re.search(r"trainer .* gpu +Running", output)
            assert re.search(r"too-big is pending: 0/4 nodes are .*2 Insufficient cpu", output)
            assert re.search(r'trio-3 are pending: .*gang "trio" waits: 2 of 3 fit', output)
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
