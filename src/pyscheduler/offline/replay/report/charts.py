"""The page's charts, as Plotly figures. The two sides of a comparison get the same axes."""

import html
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
from plotly.colors import sample_colorscale
from plotly.graph_objects import Bar, Figure, Scatter

from pyscheduler.offline.replay.report import timeline, wording
from pyscheduler.offline.replay.report.summary import HOUR, Report, per_unit
from pyscheduler.offline.replay.report.timeline import POINTS
from pyscheduler.offline.replay.result import JobResult
from pyscheduler.offline.tables.cells import count
from pyscheduler.offline.tables.free_gpus import OTHER_USES

SIDE_COLOURS = ("#475569", "#2563eb")
_QUEUE_COLOURS = ("#4e79a7", "#f28e2b", "#59a14f", "#b07aa1", "#e15759", "#76b7b2", "#edc948")
_OTHERS_COLOUR, _INK, _GRID = "#b8bfc7", "#1f2937", "#e8ebef"
_SIZE_SCALE = ("rgb(31,122,104)", "rgb(158,207,160)", "rgb(246,214,122)", "rgb(240,150,70)")
_OTHER_USE_COLOURS = dict(zip(OTHER_USES, ("#b07aa1", "#e15759", _OTHERS_COLOUR), strict=True))
_DAY = 24 * HOUR
_HOVER_WIDTH = 36
_WAIT_CLASSES = {
    "< 1 s": 0,
    "1-60 s": 1,
    "1-5 min": 60,
    "5-15 min": 5 * 60,
    "15-60 min": 15 * 60,
    "1-2 h": HOUR,
    "2-4 h": 2 * HOUR,
    "4-8 h": 4 * HOUR,
    "8-24 h": 8 * HOUR,
    "1-2 d": _DAY,
    "2-4 d": 2 * _DAY,
    "4 d or more": 4 * _DAY,
}


@dataclass(frozen=True)
class Band:
    """One colour of the stacked charts."""

    label: str
    colour: str
    queues: frozenset[str] = frozenset()


def bands(report: Report) -> list[Band]:
    """The queues that used most, and one band for the others."""
    used = defaultdict[str, float](float)
    for side in report.sides:
        for group in side.by_queue:
            used[group.name] += group.used_hours
    names = sorted(used, key=lambda name: -used[name])
    if names == [""]:
        return [Band("All jobs", _QUEUE_COLOURS[0], frozenset(names))]
    made = [
        Band(wording.queue_name(name), colour, frozenset([name]))
        for name, colour in zip(names, _QUEUE_COLOURS, strict=False)
    ]
    if rest := names[len(made) :]:
        label = count(len(rest), "other") if len(rest) > 1 else wording.queue_name(rest[0])
        made.append(Band(label, _OTHERS_COLOUR, frozenset(rest)))
    return made


def free_bands(report: Report) -> list[Band]:
    """The uses that free GPUs have, with the sizes of request from green to orange."""
    uses = wording.uses_of_free_gpus(report)
    sizes = [name for name in uses if name not in OTHER_USES]
    shades = sample_colorscale(list(_SIZE_SCALE), np.linspace(0, 1, len(sizes)).tolist())
    colours = dict(zip(sizes, shades, strict=True)) | _OTHER_USE_COLOURS
    return [Band(name.removeprefix("for requests of "), colours[name]) for name in uses]


def side_colours(report: Report) -> Sequence[str]:
    return SIDE_COLOURS[-len(report.sides) :]


def use(report: Report) -> list[Figure]:
    """For each side, the main resource in use by queue, under a line at what jobs could have."""
    main, scale = report.main_resource, per_unit(report.main_resource)
    capacities = [side.capacity.get(main, 0) / scale for side in report.sides]
    figures = _stacks(report, lambda jobs: timeline.in_use(jobs, main), scale, max(capacities))
    edges, line = report.edges, {"color": _INK, "width": 1, "dash": "4px,3px"}
    for figure, side, capacity in zip(figures, report.sides, capacities, strict=True):
        others = timeline.held(side.input_pods, main, edges[-1]).means(edges) / scale
        if others.any():
            left = np.append(capacity - others, capacity - others[-1]).round(3).tolist()
            places, _ = _time_axis(report, edges[-1] - edges[0])
            figure.add_scatter(
                y=left, mode="lines", line=line | {"shape": "hv"}, hoverinfo="skip", **places
            )
        else:
            figure.add_hline(capacity, line=line)
    return figures


def backlog(report: Report) -> list[Figure]:
    """For each side, the number of jobs that wait, by queue."""
    return _stacks(report, timeline.backlog)


def free(report: Report) -> list[Figure]:
    """For each side, the free GPUs by the largest request that they can serve."""
    uses, none = wording.uses_of_free_gpus(report), [0.0] * POINTS
    sides = [s.fragmentation and wording.by_use(s.fragmentation.over_time) for s in report.sides]
    stacks = [[np.array((side or {}).get(use, none)) for use in uses] for side in sides]
    return _stacked(report, free_bands(report), stacks)


def whole_nodes(report: Report) -> list[Figure]:
    """For each side, the nodes whose GPUs are all free."""
    sides = [side.fragmentation for side in report.sides]
    stacks = [[np.array(s.over_time.whole_free_nodes if s else [0.0] * POINTS)] for s in sides]
    return _stacked(report, [Band("Whole free nodes", _SIZE_SCALE[0])], stacks)


def waits(report: Report) -> Figure:
    """How many jobs waited how long, with a bar for each side."""
    edges = [*_WAIT_CLASSES.values(), np.inf]
    counts = [
        np.histogram([timeline.wait_of(j) for j in side.jobs if timeline.has_finished(j)], edges)[0]
        for side in report.sides
    ]
    shown = max(len(np.trim_zeros(np.sum(counts, axis=0), "b")), 5)
    bars = [
        Bar(
            x=list(_WAIT_CLASSES)[:shown],
            y=numbers[:shown].tolist(),
            name=_literal(label),
            marker_color=colour,
            texttemplate="%{y:,}",
            textposition="outside",
            cliponaxis=False,
            hovertemplate="%{y:,}",
        )
        for numbers, label, colour in zip(
            counts, wording.labels(report), side_colours(report), strict=True
        )
    ]
    figure = _figure(bars, {"type": "category", "fixedrange": True}, 1.1 * float(np.max(counts)))
    return figure.update_layout(bargap=0.25, xaxis_autotickangles=[0, -45, -90])


def _stacks(
    report: Report,
    measure: Callable[[list[JobResult]], timeline.Steps],
    scale: int = 1,
    least_top: float = 0,
) -> list[Figure]:
    edges, layers = report.edges, bands(report)
    stacks = [
        [measure(jobs).means(edges) / scale for jobs in _by_band(side.jobs, layers)]
        for side in report.sides
    ]
    return _stacked(report, layers, stacks, least_top)


def _stacked(
    report: Report,
    layers: Sequence[Band],
    stacks: Sequence[Sequence[timeline.Numbers]],
    least_top: float = 0,
) -> list[Figure]:
    top = max(least_top, *(float(np.max(np.sum(stack, axis=0))) for stack in stacks))
    places, axis = _time_axis(report, report.edges[-1] - report.start)
    return [
        _figure([_area(*each, places) for each in zip(layers, stack, strict=True)], axis, top)
        for stack in stacks
    ]


def _by_band(jobs: Sequence[JobResult], layers: Sequence[Band]) -> list[list[JobResult]]:
    queued = defaultdict[str, list[JobResult]](list)
    for job in jobs:
        queued[job.queue].append(job)
    return [[job for queue in band.queues for job in queued[queue]] for band in layers]


def _time_axis(report: Report, span: float) -> tuple[dict[str, Any], dict[str, Any]]:
    """Where a series' points lie, and the axis: dates if the trace has them, else time passed."""
    if report.origin:
        first = report.origin.replace(tzinfo=None) + timedelta(seconds=report.start)
        places = {"x0": first.isoformat(), "dx": 1000 * span / POINTS}
        return places, {"type": "date", "hoverformat": "%a %b %-d, %H:%M:%S"}
    units = (("d", _DAY), ("h", HOUR), ("min", 60))
    name, seconds = next((each for each in units if span >= 4 * each[1]), ("s", 1))
    axis = {"ticksuffix": f" {name}", "hoverformat": ",.2~f"}
    return {"x0": 0, "dx": span / seconds / POINTS}, axis


def _area(band: Band, means: timeline.Numbers, places: dict[str, Any]) -> Scatter:
    return Scatter(
        y=np.append(means, means[-1]).round(3).tolist(),  # the last step needs an end
        name=_literal(band.label),
        mode="lines",
        stackgroup="queues",
        line={"shape": "hv", "width": 0, "color": band.colour},
        fillcolor=band.colour,
        hovertemplate="%{y:,.1~f}",
        **places,
    )


def _figure(traces: Sequence[Any], x_axis: dict[str, Any], top: float) -> Figure:
    labels = {"ticklabelstandoff": 5, "automargin": True}
    layout = {
        "template": "none",
        "font": {"family": "Inter, system-ui, sans-serif", "size": 12, "color": "#596372"},
        "margin": {"l": 40, "r": 12, "t": 8, "b": 24},
        "showlegend": False,  # the page has its own, which wraps
        "hovermode": "x unified",
        "hoverlabel": {"namelength": -1, "bgcolor": "white", "font_color": _INK},
        "xaxis": {**labels, "showgrid": False, "zeroline": False, **x_axis},
        "yaxis": {
            **labels,
            "range": [0, 1.06 * (top or 1)],
            "fixedrange": True,
            "gridcolor": _GRID,
            "zerolinecolor": _OTHERS_COLOUR,
            "nticks": min(int(top) + 2, 6),
        },
    }
    return Figure(traces, layout)


def _literal(name: str) -> str:
    """Plotly reads tags and entities in a name, and does not wrap it."""
    lines = (name[at : at + _HOVER_WIDTH] for at in range(0, len(name), _HOVER_WIDTH))
    return "<br>".join(html.escape(line, quote=False) for line in lines)
