"""Follows kube-scheduler's log."""

import json
import re
import time

_QUOTED = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_LINE = re.compile(r'[IWE]\d{4} [^\]]*\] "([^"]*)"(.*)')
_FIELD = re.compile(rf" (\w+)=({_QUOTED}|\S*)")
_OF_PODS_LIFE = re.compile(rb"Add event for scheduled pod|Attempting to schedule pod")
_PATIENCE_SECONDS = 30


class Log:
    def __init__(self, process):
        self._process = process
        self._file = process.log_path.open("rb")

    def close(self):
        self._file.close()

    def entries(self):
        """Yields each new entry's message and fields, waiting for more as needed."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        line = b""
        while True:
            line += self._file.readline()
            if line.endswith(b"\n"):
                entry, line = _parse(line), b""
                if entry:
                    yield entry
            elif self._process.running and time.monotonic() < deadline:
                time.sleep(0.0005)
            else:
                tail = self._process.log_tail(30)
                raise TimeoutError(f"kube-scheduler did not log what was expected:\n{tail}")

    def skip_to(self, wanted, **values):
        for message, fields in self.entries():
            if message == wanted and values.items() <= fields.items():
                return


def bound_pods_tried_again(lines):
    """1.34 has two handlers for pods. The slower may queue a pod that the other has seen bound."""
    bound, again = set(), []
    for message, fields in filter(None, map(_parse, filter(_OF_PODS_LIFE.search, lines))):
        if message == "Add event for scheduled pod":
            bound.add(fields["pod"])
        elif message == "Attempting to schedule pod" and fields["pod"] in bound:
            again.append(fields["pod"])
    return again


def _parse(line):
    match = _LINE.match(line.decode(errors="replace"))
    return match and (match[1], {k: _unquote(v) for k, v in _FIELD.findall(match[2])})


def _unquote(value):
    if not value.startswith('"'):
        return value
    return json.loads(value) if "\\" in value else value[1:-1]
