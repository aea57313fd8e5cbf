import textwrap

import pytest

IMPORTS = "from pyscheduler.framework import *; from pyscheduler.plugins import NodeResourcesFit\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file under `plugins/`. Imports take its first line, so the source starts at 2."""
    monkeypatch.chdir(tmp_path)

    def write(name, source):
        path = tmp_path / "plugins" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(IMPORTS + textwrap.dedent(source).lstrip("\n"))
        return path

    return write
