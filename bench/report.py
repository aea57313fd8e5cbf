"""Medians, ratios and tables. `python -m bench.report FILE` prints the tables as Markdown."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from statistics import median

import click
from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable

from bench import results, targets
from bench.measure import Measurement

METHOD = (
    "Time runs from process start to the last binding. CPU is counted until the last event is "
    "written too, and a run fails if a Scheduled event is missing or a placement is illegal. "
    "Speed, CPU, memory and the time to the first binding are ratios of medians to "
    "kube-scheduler's; floor is time over that of a binder that decides nothing. Limits are in "
    "brackets."
)


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[list[str]]
    note: str = ""


def summarize(runs: dict[str, list[Measurement]]) -> dict[str, dict]:
    """By contender: its runs, their medians, and its ratios to those others that ran."""
    medians = {contender: _medians(its_runs) for contender, its_runs in runs.items()}
    summary = {}
    for contender, own in medians.items():
        ratios = {}
        if upstream := medians.get("kube-scheduler"):
            ratios["speed"] = upstream["seconds"] / own["seconds"]
            ratios["cpu"] = own["cpu_ms_per_pod"] / upstream["cpu_ms_per_pod"]
            ratios["memory"] = own["peak_mib"] / upstream["peak_mib"]
            ratios["first-binding"] = (
                own["first_binding_seconds"] / upstream["first_binding_seconds"]
            )
        for baseline in ("floor", "without-gangs"):
            if baseline in medians:
                ratios[baseline] = own["seconds"] / medians[baseline]["seconds"]
        if unshared := medians.get("without-queues"):
            ratios["without-queues"] = own["cpu_ms_per_pod"] / unshared["cpu_ms_per_pod"]
        its_runs = [asdict(run) for run in runs[contender]]
        summary[contender] = {"median": own, "ratios": ratios, "runs": its_runs}
    return summary


def workload_table(name: str, result: dict) -> Table:
    rows = []
    for contender, summary in result["contenders"].items():
        figures = summary["median"]
        ratios = {key: f"{value:.2f}x" for key, value in summary["ratios"].items()}
        rows.append(
            [
                contender,
                f"{figures['seconds']:.2f}",
                ratios.get("speed", ""),
                ratios.get("floor", ""),
                _first_binding(figures),
                f"{figures['cpu_ms_per_pod']:.2f}",
                ratios.get("cpu", ""),
                f"{figures['peak_mib']:,.0f}",
                ratios.get("memory", ""),
                _pause(figures["longest_gc_pause"]),
            ]
        )
    headings = ["", "Time s", "Speed", "Floor", "First binding s", "CPU ms/pod", "CPU"]
    title = f"{name}: {result['nodes']:,} nodes x {result['pods']:,} pods"
    return Table(title, [*headings, "Peak MiB", "Memory", "GC pause"], rows)


def summary_table(workloads: dict[str, dict]) -> Table:
    rows = []
    for name, result in in_order(workloads):
        cells = _ratios_with_limits(targets.TARGETS[name], result)
        columns = ("speed", "cpu", "memory", "first-binding", "floor")
        figures = [cells.get(key, "") for key in columns]
        met = targets.verdict(targets.TARGETS[name], result)
        if "without-gangs" in cells:
            met += f": {cells['without-gangs']} the time without gangs"
        if "without-queues" in cells:
            met += f": {cells['without-queues']} the CPU without queues"
        rows.append([name, str(result["runs"]), *figures, met])
    headings = ["Workload", "Runs", "Speed", "CPU", "Memory", "First binding", "Floor", "Met"]
    return Table("pyscheduler against its limits", headings, rows, METHOD)


def cold_start_table(sections: dict[str, dict]) -> Table:
    result, limit = sections["lifelike"], targets.FIRST_BINDING
    medians = {name: summary["median"] for name, summary in result["contenders"].items()}
    rows = [
        [
            name,
            _first_binding(figures),
            f"{figures['seconds']:.2f}",
            f"{figures['peak_mib']:,.0f}",
            f"{figures['placed_pod_bytes']:,.0f}",
        ]
        for name, figures in medians.items()
    ]
    note = f"Met: {targets.verdict([limit], result)}."
    if ratio := _ratios_with_limits([limit], result).get(limit.ratio):
        note = f"pyscheduler's first binding takes {ratio} the time of kube-scheduler's. {note}"
    headings = ["", "First binding s", "Last binding s", "Peak MiB", "Bytes of a placed pod"]
    title = f"Cold start beside {result['placed']:,} pods on {result['nodes']:,} nodes"
    return Table(title, headings, rows, note)


def steady_table(contenders: dict[str, dict]) -> Table:
    rows = [
        [
            name,
            f"{result['nodes']:,}",
            f"{result['pods']:,}",
            f"{result['pods_per_second']:.0f}",
            *(f"{1000 * result[key]:,.1f}" for key in ("median", "p99", "longest")),
        ]
        for name, result in contenders.items()
    ]
    headings = ["", "Nodes", "Pods", "Pods/s", "Median ms", "99th ms", "Longest ms"]
    note = "From sending a pod to the API server until a watch shows it bound."
    return Table("Creation to binding at a steady rate", headings, rows, note)


def parked_table(sections: dict[str, dict]) -> Table:
    result = sections["pyscheduler"]
    rows = [
        [
            f"{run['parked']:,.0f}",
            f"{run['pods_per_second']:,.0f}",
            f"{run['cpu_ms_per_pod']:.2f}",
            f"{run['retries']:,.0f}",
            f"{run['changes_per_second']:.0f}",
        ]
        for run in (result["without"], result["with"])
    ]
    kept = targets.parked_ratios(result)
    note = (
        f"Without the parked pods, {result['pods']:,} ordinary pods on {result['nodes']:,} nodes "
        f"take {kept['cpu']:.1%} of the CPU that they take beside them (at least "
        f"{targets.PARKED.bound:.0%}). Beside them they keep {kept['throughput']:.0%} of their "
        "throughput."
    )
    headings = ["Parked pods", "Pods/s", "CPU ms/pod", "Retries of parked pods", "Changes/s"]
    return Table("Parked pods under node and pod churn", headings, rows, note)


def memory_table(contenders: dict[str, dict]) -> Table:
    rows = []
    for name, result in contenders.items():
        for size in result["sizes"]:
            mib = (f"{size[key]:,.0f}" for key in ("peak_mib", "settled_mib"))
            rows.append([name, f"{size['pods']:,} pods", *mib, _pause(size["longest_gc_pause"])])
        kib = (f"{result[key]:.1f} KiB" for key in ("peak_kib_per_pod", "settled_kib_per_pod"))
        rows.append([name, "each further pod", *kib, ""])
    any_result = next(iter(contenders.values()))
    note = f"A placed pod is {any_result['pod_bytes']:,} bytes of JSON as the API server sends it."
    headings = ["", "", "Peak MiB", "Settled MiB", "Longest GC pause"]
    return Table(f"Memory on {any_result['nodes']:,} nodes", headings, rows, note)


def in_order(workloads: dict[str, dict]) -> list[tuple[str, dict]]:
    return [(name, workloads[name]) for name in targets.TARGETS if name in workloads]


def show(table: Table) -> None:
    drawn = RichTable(
        Column(table.headings[0], no_wrap=True),
        *(Column(heading, justify="right") for heading in table.headings[1:]),
        title=table.title,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
    )
    for row in table.rows:
        drawn.add_row(*row)
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 150
    console.print(drawn, *filter(None, [table.note]))


def markdown(table: Table) -> str:
    rule = ["---", *["---:"] * (len(table.headings) - 1)]
    lines = "\n".join(f"| {' | '.join(row)} |" for row in (table.headings, rule, *table.rows))
    return "\n\n".join(filter(None, [f"### {table.title}", lines, table.note]))


def tables(everything: dict) -> Iterator[Table]:
    if workloads := everything.get("workloads"):
        yield summary_table(workloads)
        yield from (workload_table(name, result) for name, result in in_order(workloads))
    for section, draw in (
        ("steady", steady_table),
        ("parked", parked_table),
        ("memory", memory_table),
        ("cold-start", cold_start_table),
    ):
        if section in everything:
            yield draw(everything[section])


def hardware(everything: dict) -> list[str]:
    form = "{cpus} CPUs ({cpu}), {memory_gib} GiB, Python {python}"
    entries = (result for section in everything.values() for result in section.values())
    return sorted({form.format(**result["machine"]) for result in entries})


def _medians(runs: list[Measurement]) -> dict[str, float | None]:
    columns = {f.name: [getattr(run, f.name) for run in runs] for f in fields(Measurement)}
    return {name: None if None in values else median(values) for name, values in columns.items()}


def _ratios_with_limits(limits: list[targets.Limit], result: dict) -> dict[str, str]:
    # A third decimal tells a ratio from a limit such as 0.05 that it only just misses.
    cells = {
        key: f"{value:.{3 if key == 'cpu' else 2}f}x"
        for key, value in targets.ratios(result).items()
    }
    for limit in limits:
        if limit.ratio in cells:
            cells[limit.ratio] += f" ({limit.sign} {limit.bound:g})"
    return cells


def _first_binding(figures: dict) -> str:
    seconds = figures.get("first_binding_seconds")  # an older results file has none
    return "" if seconds is None else f"{seconds:.2f}"


def _pause(bound: float | None) -> str:
    if bound is None:
        return ""
    return "above every bucket" if math.isinf(bound) else f"≤ {1000 * bound:g} ms"


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(file: Path) -> None:
    """Print the tables of a results file as Markdown."""
    everything = results.load(file)
    for table in tables(everything):
        click.echo(markdown(table) + "\n")
    click.echo(f"Measured on {'; '.join(hardware(everything))}.")


if __name__ == "__main__":
    main()
