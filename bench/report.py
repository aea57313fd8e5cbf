"""Medians, ratios and the table."""

from dataclasses import asdict, fields
from statistics import median

from rich import box
from rich.table import Column, Table

from bench.measure import Measurement

METHOD = (
    "Time runs from process start to the last binding. CPU is counted until the last event is "
    "written too, so putting events off hides nothing. Ratios are to kube-scheduler, but 'floor' "
    "is time over the floor's. 'events' counts Scheduled events. Every placement was checked."
)


def summarize(runs: dict[str, list[Measurement]]) -> dict[str, dict]:
    """By contender: its runs, their medians, and its ratios to those others that ran."""
    medians = {
        contender: {
            field.name: median(getattr(run, field.name) for run in its_runs)
            for field in fields(Measurement)
        }
        for contender, its_runs in runs.items()
    }
    summary = {}
    for contender, own in medians.items():
        ratios = {}
        if upstream := medians.get("kube-scheduler"):
            ratios["speed"] = upstream["seconds"] / own["seconds"]
            ratios["cpu"] = own["cpu_ms_per_pod"] / upstream["cpu_ms_per_pod"]
            ratios["memory"] = own["peak_mib"] / upstream["peak_mib"]
        if floor := medians.get("floor"):
            ratios["floor"] = own["seconds"] / floor["seconds"]
        its_runs = [asdict(run) for run in runs[contender]]
        summary[contender] = {"median": own, "ratios": ratios, "runs": its_runs}
    return summary


def table(name: str, result: dict) -> Table:
    headings = ("time s", "speed", "floor", "CPU ms/pod", "CPU", "peak MiB", "memory", "events")
    rows = Table(
        Column(no_wrap=True),
        *(Column(heading, justify="right") for heading in headings),
        title=f"{name}: {result['nodes']:,} nodes x {result['pods']:,} pods",
        title_justify="left",
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
    )
    for contender, summary in result["contenders"].items():
        figures = summary["median"]
        ratios = {key: f"{value:.2f}x" for key, value in summary["ratios"].items()}
        rows.add_row(
            contender,
            f"{figures['seconds']:.2f}",
            ratios.get("speed"),
            ratios.get("floor"),
            f"{figures['cpu_ms_per_pod']:.2f}",
            ratios.get("cpu"),
            f"{figures['peak_mib']:.0f}",
            ratios.get("memory"),
            f"{figures['scheduled_events']:,.0f}",
        )
    return rows
