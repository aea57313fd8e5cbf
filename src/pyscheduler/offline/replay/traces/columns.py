"""What the titles in a CSV's header mean."""

import re
import unicodedata
from collections.abc import Sequence

from pyscheduler.config.errors import Location, did_you_mean, quote
from pyscheduler.model.selectors import is_qualified_name
from pyscheduler.offline.replay.traces.errors import TraceError
from pyscheduler.offline.replay.traces.limits import MAX_COLUMNS
from pyscheduler.offline.replay.traces.names import in_own_case

REQUIRED = ("name", "submitted", "duration")
FIELDS = (*REQUIRED, "expected", "pods", "queue", "priority", "topology")
_NAMES = (*FIELDS, "cpu", "memory", "ephemeral-storage")
_GPU = "nvidia.com/gpu"
_GPU_COUNT = re.compile(r"(n|num|number|numberof|req|requested)?gpus?(count|num|request(s|ed)?)?")
_HUGE_PAGES = re.compile(r"hugepages-([0-9]+)([kmg])i")
# Words of other schedulers' exports.
_USUAL_WORDS = {
    "gpu": _GPU,
    "cpu|core": "cpu",
    r"mem(?!ber)|\bram": "memory",
    "replicas|workers|pods": "pods",
    "partition": "queue",
    "time.?limit|estimate|expected": "expected",
}


def folded(title: str) -> str:
    return unicodedata.normalize("NFKC", title).strip().lower()


def find_columns(header: Sequence[str], place: Location) -> tuple[dict[str, int], list[str]]:
    """The index of each field and resource, and notes on the other columns."""
    titles = {index: title.strip() for index, title in enumerate(header) if title.strip()}
    if len(titles) > MAX_COLUMNS:
        raise TraceError((place, f"the header has more than {MAX_COLUMNS} columns"))
    columns: dict[str, int] = {}
    unknown = []
    for index, title in titles.items():
        if not (name := _name_of(title)):
            unknown.append(title)
        elif columns.setdefault(name, index) != index:
            message = f"columns {columns[name] + 1} and {index + 1} are both {quote(name)}"
            raise TraceError((place, message))
    gpus = [title for title in unknown if _GPU_COUNT.fullmatch(re.sub(r"[\W_]", "", folded(title)))]
    if gpus and not any("/" in name for name in columns):
        message = f"the column {quote(gpus[0])} must have the name of the nodes' resource"
        raise TraceError((place, f"{message}; rename it, for example to {quote(_GPU)}"))
    return columns, [
        place.describe(f"the column {quote(title)} is ignored{_hint(title, columns)}")
        for title in unknown
    ]


def _name_of(title: str) -> str:
    name = folded(title)
    if (dashed := re.sub("[ _]", "-", name)) in _NAMES:
        return dashed
    if pages := _HUGE_PAGES.fullmatch(dashed):
        return f"hugepages-{pages[1]}{pages[2].upper()}i"
    domain, slash, _ = name.partition("/")
    if not (slash and "." in domain) or not is_qualified_name(name):
        return ""
    return in_own_case(title) if title.isascii() and not name.endswith("/gpu") else name


def _hint(title: str, columns: dict[str, int]) -> str:
    absent = [name for name in (*_NAMES, _GPU) if name not in columns]
    for words, name in _USUAL_WORDS.items():
        if name in absent and re.search(words, folded(title)):
            return f"; did you mean {quote(name)}?"
    return did_you_mean(title, absent)
