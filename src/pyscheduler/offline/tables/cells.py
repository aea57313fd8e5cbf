"""Tables, and the bars and amounts in them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from pyscheduler.telemetry.logs import printable

ROWS = 25
_NAMED = 4
_BAR_WIDTH = 10
_BYTE_UNITS = ("", "Ki", "Mi", "Gi", "Ti", "Pi")

Cell = str | Text


def table(
    titles: Sequence[str], rows: Iterable[Sequence[Cell]], at_most: int | None = ROWS
) -> Iterator[RenderableType]:
    """No block if there are no rows, and a second one if some are left out."""
    rows = list(rows)
    drawn = Table(box=None, pad_edge=False, header_style="bold")
    for title in titles:
        drawn.add_column(Text(printable(title)), overflow="fold")
    for row in rows[:at_most]:
        drawn.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    if rows:
        yield drawn
    if len(rows) > drawn.row_count:
        yield left_out(len(rows) - drawn.row_count)


def left_out(number: int) -> Text:
    return Text(f"... and {number:,} more, which -o json lists", "dim")


def bar(part: float, whole: float, fancy: bool, colour: str = "") -> Text:
    """`fancy` is for a terminal. By default the colour warns of a bar that is full."""
    if not whole:
        return Text("-", "dim")
    share = part / whole
    filled = round(min(max(share, 0), 1) * _BAR_WIDTH)
    full, empty = "█░" if fancy else "#."
    colour = colour or ("red" if share > 1 else "yellow" if share >= 0.9 else "green")
    return Text.assemble(
        (full * filled, colour), (empty * (_BAR_WIDTH - filled), "dim"), f" {share:4.0%}"
    )


def amount(resource: str, number: float) -> str:
    """Of millicores for `cpu`, and of whole units for the rest."""
    value, unit = float(number), ""
    if resource == "cpu":
        value /= 1000
    elif resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        power = sum(number >= 1024**each for each in range(1, len(_BYTE_UNITS)))
        value, unit = round(value / 1024**power, 1), _BYTE_UNITS[power]
    return f"{value:,.3f}".rstrip("0").removesuffix(".") + unit


def listing(counts: Mapping[str, int]) -> str:
    named = [name + f" x{times}" * (times > 1) for name, times in sorted(counts.items())[:_NAMED]]
    return ", ".join(named) + f" and {len(counts) - len(named):,} more" * (len(counts) > len(named))


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
