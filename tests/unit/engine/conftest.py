import io
import logging

import pytest
import structlog

from pyscheduler.telemetry import logs


class Log:
    """Call it for the text so far."""

    def configure(self, verbosity=0, log_format="text"):
        self._stream = io.StringIO()
        logs.configure(verbosity, log_format, self._stream)

    def __call__(self):
        return self._stream.getvalue()


@pytest.fixture
def logged(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    log = Log()
    log.configure()
    yield log
    log.configure()
    structlog.reset_defaults()
