import gc
import json

import pytest
from click.testing import CliRunner

from pyscheduler.cli.simulate import simulate as command
from pyscheduler.telemetry import logs


@pytest.fixture
def invoke():
    """Runs a command in this process, and then undoes what it has set for the process."""
    threshold = gc.get_threshold()
    yield lambda *args, stdin=None, of=command: CliRunner().invoke(
        of, list(map(str, args)), stdin, catch_exceptions=False
    )
    gc.set_threshold(*threshold)
    logs.structlog.reset_defaults()


@pytest.fixture
def simulate(invoke):
    """The JSON output for these manifests and arguments, with `pods` by name."""

    def simulate(manifests, *args):
        result = invoke("-f", "-", "-o", "json", *args, stdin=json.dumps(manifests))
        assert result.exit_code == 0, result.output
        outcome = json.loads(result.stdout)
        return outcome | {"pods": {pod["name"]: pod for pod in outcome["pods"]}}

    return simulate
