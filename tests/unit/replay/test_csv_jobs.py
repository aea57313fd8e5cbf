"""Jobs from a CSV, as people and spreadsheets write it."""

import csv
import io
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from pyscheduler.offline.replay.job import Job, Trace
from pyscheduler.offline.replay.traces import reader, table
from pyscheduler.offline.replay.traces.errors import TraceError

CLEAN = """\
name,submitted,duration,expected,pods,queue,priority,topology,cpu,memory,nvidia.com/gpu
train,60,5400,7200,4,research,100,example.com/rack,8,64Gi,8
eval,0.5,0,,,,high,,0.5,,0
"""
REQUESTS = {"cpu": "8", "memory": "64Gi", "nvidia.com/gpu": "8"}
JOBS = [
    Job("train", 60, 5400, 7200, 4, "research", 100, "example.com/rack", REQUESTS),
    Job("eval", 0.5, 0, priority="high", requests={"cpu": "0.5"}),
]
HEADER = "name,submitted,duration,cpu\n"


@pytest.fixture(autouse=True)
def _pipe(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO()))


def read(text):
    sys.stdin.buffer.write(text if isinstance(text, bytes) else text.encode())
    sys.stdin.buffer.seek(0)
    return reader.read_trace(Path("-"))


def read_column(title, *cells, delimiter=","):
    text = io.StringIO()
    rows = [{"name": "a", "submitted": 0, "duration": 1, "cpu": 1, title: cell} for cell in cells]
    csv.writer(text, delimiter=delimiter).writerows([rows[0], *(row.values() for row in rows)])
    return read(text.getvalue())


def refusal(function, *args, **options):
    with pytest.raises(TraceError) as caught:
        function(*args, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("0.5", "0,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        '[March] jobs on the 19" racks,,\n\n# id, name, submitted, duration\n' + CLEAN + "# end",
        CLEAN.replace("eval", CLEAN.splitlines()[0] + "\neval"),
        CLEAN.upper().replace("TRAIN", "train").replace("EVAL", "eval"),
    ],
)
def test_variants_give_the_same_jobs(text):
    assert read(text) == Trace(JOBS, None, [])


def test_a_file_and_a_missing_one(tmp_path):
    assert "cannot read it: No such file" in refusal(reader.read_trace, tmp_path / "jobs.csv")
    (tmp_path / "jobs.csv").write_text(CLEAN)
    assert reader.read_trace(tmp_path / "jobs.csv").jobs == JOBS


def test_equal_requests_are_shared():
    first, second = read_column("cpu", "2", "2.0").jobs
    assert first.requests is second.requests


def test_durations():
    cells = ["5400", "90m", "1h30m", "1.5 h", "1 hour 30 min", "01:30:00", "PT1H30M", "5.4E+03"]
    cells += ["0-01:30", "0 days 01:30:00", "5 400", "1-02:03:04", "2d", "26:00:00.5", "250ms"]
    durations = [job.duration for job in read_column("duration", *cells).jobs]
    assert durations == [*[5400] * 11, 93784, 172800, 93600.5, 0.25]


@pytest.mark.parametrize(
    ("delimiter", "cells", "first"),
    [
        (",", ["1.234"], 1.234),
        (",", ["1,234", "1,234.5"], 1234),
        (",", ["1.234", "0,5"], 1234),
        (";", ["1,234", "0,5"], 1.234),
        (";", ["1.234", "0.5"], 1.234),
        (";", ["1.234.567"], 1234567),
        (";", ["1.2340"], 1.234),
    ],
)
def test_the_column_shows_its_decimal_mark(delimiter, cells, first):
    assert read_column("duration", *cells, delimiter=delimiter).jobs[0].duration == first


@pytest.mark.parametrize(
    ("delimiter", "cells"),
    [(";", ["1.234"]), (";", ["1,234"]), (",", ["1,234"]), (";", ["1,234", "0,5", "0.5"])],
)
def test_a_decimal_mark_is_not_guessed(delimiter, cells):
    message = refusal(read_column, "duration", *cells, delimiter=delimiter)
    assert "could be a fraction or thousands; write 1234" in message


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-03-13T14:00:00Z", "2024-03-01T01:00:00+01:00"],
        ["2024-03-13 14:00:00 +0000 UTC", "2024-03-01"],
        ["13/03/2024 14:00", "01/03/2024 00:00"],
        ["3/13/24 2:00 PM", "3/1/24 12:00 AM"],
        ["13.03.2024 14:00:00", "01.03.2024"],
        ["Wed, 13 Mar 2024 14:00:00 GMT", "March 1, 2024"],
    ],
)
def test_timestamps_count_from_the_earliest(cells):
    trace = read_column("submitted", *cells)
    assert trace.origin == datetime(2024, 3, 1, tzinfo=UTC)
    assert [job.submitted for job in trace.jobs] == [12 * 86400 + 14 * 3600, 0]


@pytest.mark.parametrize(
    ("title", "cell", "name", "quantity"),
    [
        ("cpu", "500m", "cpu", "500m"),
        ("Memory", "1,5 GiB", "memory", "1.5Gi"),
        ("memory", "64gb", "memory", "64G"),
        ("Ephemeral Storage", "1E+09", "ephemeral-storage", "1000000000"),
        ("HUGEPAGES-2MI", "1Gi", "hugepages-2Mi", "1Gi"),
        ("nvidia.com/GPU", "2.0", "nvidia.com/gpu", "2"),
        ("huawei.com/Ascend910", "1", "huawei.com/Ascend910", "1"),
    ],
)
def test_resources(title, cell, name, quantity):
    assert read_column(title, cell).jobs[0].requests[name] == quantity


@pytest.mark.parametrize(
    ("title", "cells", "message"),
    [
        ("name", [""], "the cell is empty"),
        ("duration", ["01:30"], "write 01:30:00 for hours, or 0:01:30 for minutes"),
        ("duration", ["-5"], "must not be negative"),
        ("duration", ["NaN"], "is not a number of seconds"),
        ("duration", ["1e999"], "more than 100 years"),
        ("duration", ["1.2.3"], "is not a number"),
        ("duration", ["1" * 1000], '1..." is too long'),
        ("expected", ["inf"], "is not a number of seconds"),
        ("submitted", ["1709251200000"], "more than 100 years"),
        ("submitted", ["01/02/2024"], "could have the day or the month first"),
        ("submitted", ["13/02/2024", "02/13/2024", "01/02/2024"], "the day or the month first"),
        ("submitted", ["2024-02-30"], "is not a date and time that exists"),
        ("submitted", ["2024-02-01 10:00 CET"], "is not a timestamp"),
        ("submitted", ["0", "2024-03-01"], "use one kind"),
        ("submitted", ["2024-03-01", "0"], "use one kind"),
        ("submitted", ["1980-01-01", "2124-03-01"], "100 years after the time on line 2"),
        ("submitted", ["2024-03-01", "0001-01-01 00:00"], "between the years 1971 and 2200"),
        ("pods", ["0"], "from 1 to 10,000"),
        ("pods", ["10001"], "from 1 to 10,000"),
        ("priority", ["1.5"], "is not a whole number"),
        ("priority", ["very high"], "name of a PriorityClass"),
        ("queue", ["a\x1b[0m"], r'"a\x1b[0m" is not a queue'),
        ("topology", ["same rack"], "is not the key of a node label"),
        ("cpu", ["500M"], "is not a quantity"),
        ("cpu", ["1e99"], "more than any node has"),
        ("memory", ["512m"], "write Mi or M"),
        ("nvidia.com/gpu", ["0.5"], "is a fraction"),
    ],
)
def test_bad_cells(title, cells, message):
    text = refusal(read_column, title, *cells)
    assert text.startswith(f"<stdin>:{len(cells) + 1}: column ")
    assert f"({title}): " in text
    assert message in text


def test_the_first_bad_cells_are_listed_by_line():
    text = refusal(read, "Title\n" + HEADER + '"a\nb",0,1,1\n\nc,0,1,x\n' + "d,0,y,1\n" * 9)
    assert [line.partition(': "')[0] for line in text.splitlines()] == [
        "<stdin>:6: column 4 (cpu)",
        *(f"<stdin>:{line}: column 3 (duration)" for line in range(7, 11)),
        "<stdin>: more cells are bad after these",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        (HEADER, "no jobs below the header"),
        ("NAME  READY  STATUS\n", 'but the file starts with "NAME  READY  STATUS"'),
        ("name,submit_time,duration\n", 'no column "submitted"; if "submit_time" is that'),
        ("name,submitted,duration,CPU,cpu\na,0,1,1,1", 'columns 4 and 5 are both "cpu"'),
        ("name,submitted,duration,num_gpu\na,0,1,1", 'rename it, for example to "nvidia.com/gpu"'),
        (HEADER + "a,0,1,0,5", '<stdin>:2: column 5: "5" is under no title'),
        (HEADER + '"a,0,1,1\nb,0,1,1', "<stdin>:2: the row is not valid CSV"),
        (CLEAN.encode("utf-16"), 'UTF-16 or another encoding, save it as "CSV UTF-8"'),
        (b"PK\x03\x04\x14\x00\xe8\xff", "workbook (.xlsx)"),
    ],
)
def test_bad_files(text, message):
    assert message in refusal(read, text)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("name,submitted,duration\na,0,1", "no job asks for any resource"),
        ("name,submitted,duration,cpu,cost/h\na,0,1,1,1", '"cost/h" is ignored'),
        ("name,submitted,duration,cpu,prority\na,0,1,1,1", 'ignored; did you mean "priority"?'),
        ("name,submitted,duration,cpu,mem (GB)\na,0,1,1,1", 'ignored; did you mean "memory"?'),
        ("name,submitted,duration,memory\na,0,1,64", "did you mean 64Mi or 64Gi?"),
        ("name,submitted,duration,cpu,queue\na,0,1,1", "missing last cells are read as empty"),
        (HEADER + "a,45352.375,1,1", "a spreadsheet's numbers of days"),
        (HEADER + "a,0,1,1\nTotal,,1,1", "<stdin>:3: the row of totals is left out"),
    ],
)
def test_notes(text, note):
    trace = read(text)
    assert len(trace.jobs) == len(trace.notes) == 1
    assert note in trace.notes[0]


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [(table, "MAX_JOBS", "more than 500,000 jobs"), (reader, "MAX_CSV_BYTES", "is larger than")],
)
def test_limits(monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 1)
    assert message in refusal(read, CLEAN)
