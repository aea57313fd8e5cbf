"""Free GPUs by the largest request that they can serve, in one cluster or in several."""

from collections.abc import Iterator, Mapping, Sequence

from rich.console import RenderableType

from pyscheduler.offline.tables.cells import ROWS, amount, left_out, table
from pyscheduler.plugins.fragmentation.census import FreeGpus

OTHER_USES = ("for shares only", "on full nodes", "unavailable")


def render_free_gpus(
    censuses: Sequence[Mapping[str, FreeGpus]], titles: Sequence[str] = ("",)
) -> Iterator[RenderableType]:
    """A table for each resource, with a column for each census under its title."""
    resources = sorted({name for each in censuses for name in each})
    for name in resources[:ROWS]:
        columns = [each.get(name, FreeGpus()) for each in censuses]
        yield from table([name, *titles], _rows(columns))
    if len(resources) > ROWS:
        yield left_out(len(resources) - ROWS)


def for_requests(size: int) -> str:
    return f"for requests of up to {size:,}"


def _rows(columns: Sequence[FreeGpus]) -> Iterator[list[str]]:
    yield [
        "Whole free nodes",
        *(f"{each.whole_free_nodes:,} of {each.nodes:,}" for each in columns),
    ]
    yield ["Free GPUs", *(f"{amount('', each.free)} of {each.total:,}" for each in columns)]
    for size in sorted({size for each in columns for size in each.by_largest_request})[::-1]:
        gpus = (each.by_largest_request.get(size, 0) for each in columns)
        yield [f"  {for_requests(size)}", *(f"{each:,}" for each in gpus)]
    others = ((each.shares_only, each.on_full_nodes, each.unavailable) for each in columns)
    for title, *amounts in zip(OTHER_USES, *others, strict=True):
        if any(amounts):
            yield [f"  {title}", *(amount("", each) for each in amounts)]
