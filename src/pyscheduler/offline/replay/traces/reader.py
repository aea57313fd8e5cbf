"""Reads a file of jobs, which is either a CSV or finished pods."""

import re
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

from pyscheduler.config.errors import ConfigError, Location
from pyscheduler.config.lenient import decode_text
from pyscheduler.offline.manifests.documents import File
from pyscheduler.offline.replay.job import Trace
from pyscheduler.offline.replay.traces.csv_jobs import read_csv
from pyscheduler.offline.replay.traces.errors import TraceError
from pyscheduler.offline.replay.traces.finished_pods import read_pods
from pyscheduler.offline.replay.traces.limits import MAX_CSV_BYTES, MAX_POD_BYTES

_HEAD_BYTES = 2**16
_MANIFEST = re.compile(
    r"(?:\s|#.*|---|%YAML.*)*+"
    r"""(?:\{|\[\s*[{\]]|(?:- +)?["']?(?:apiVersion|kind|items|metadata)["']? *:)"""
)
_NOT_UTF_8 = (
    "this is not UTF-8 text; if the file is a workbook (.xlsx), or is in UTF-16 or another "
    'encoding, save it as "CSV UTF-8"'
)


def read_trace(path: Path) -> Trace:
    """`-` is standard input. Raises `TraceError`."""
    is_piped = str(path) == "-"
    name = "<stdin>" if is_piped else str(path)
    try:
        with nullcontext(sys.stdin.buffer) if is_piped else path.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
            if _MANIFEST.match(decode_text(head)):
                return read_pods(File(_whole(head, stream, MAX_POD_BYTES, name), name))
            return read_csv(_text(_whole(head, stream, MAX_CSV_BYTES, name), name), name)
    except OSError as error:
        raise TraceError((Location(name), f"cannot read it: {error.strerror}")) from None
    except ConfigError as error:
        raise TraceError(*error.problems) from None


def _whole(head: bytes, stream: BinaryIO, limit: int, name: str) -> bytes:
    rest = stream.read(limit + 1 - len(head))
    if len(head) + len(rest) > limit:
        message = f"the file is larger than {limit >> 20:,} MiB; replay a shorter period"
        raise TraceError((Location(name), message))
    return head + rest


def _text(data: bytes, name: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise TraceError((Location(name, line), _NOT_UTF_8)) from None
