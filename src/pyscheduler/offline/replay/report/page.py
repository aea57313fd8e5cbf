"""A report as one HTML file that needs no other. Importing this needs the extra `charts`."""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files

import jinja2
from plotly.offline import get_plotlyjs

from pyscheduler.offline.replay.report import charts, wording
from pyscheduler.offline.replay.report.summary import Report
from pyscheduler.offline.tables.cells import ROWS
from pyscheduler.telemetry.logs import printable


def render_page(report: Report) -> str:
    """It must be written as UTF-8."""
    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    scripts = [get_plotlyjs(), _asset("page.js")]
    figures = {
        "use": charts.use(report),
        "backlog": charts.backlog(report),
        "waits": [charts.waits(report)],
    }
    if free_bands := charts.free_bands(report):
        figures |= {"free": charts.free(report), "whole": charts.whole_nodes(report)}
    return templates.from_string(_asset("page.html")).render(
        report=report,
        wording=wording,
        rows=ROWS,
        sides=list(
            zip(report.sides, wording.labels(report), charts.side_colours(report), strict=True)
        ),
        cards=list(_cards(report)),
        figures=[*wording.figures(report), *_utilisation(report), *_free_gpus(report)],
        bands=charts.bands(report),
        free_bands=free_bands,
        charts={
            f"{name}-{place}": figure.to_dict()
            for name, drawn in figures.items()
            for place, figure in enumerate(drawn)
        },
        style=_asset("page.css"),
        scripts=scripts,
        script_hashes=" ".join(map(_hash, scripts)),
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _hash(script: str) -> str:
    """The page's policy lets only the scripts with these hashes run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _cards(report: Report) -> Iterator[tuple[str, list[str]]]:
    """The headline figures, each with its value on each side."""
    one, main = wording.unit(report), report.main_resource
    values = {name: cells for name, *cells in wording.figures(report)}
    values[f"{one} utilisation"] = [wording.percent(s.utilisation[main]) for s in report.sides]
    for name in (
        "Jobs finished",
        "Mean wait",
        "95th percentile wait",
        f"{one} utilisation",
        f"{one}s idle while jobs waited",
        f"{one} hours lost to evictions",
    ):
        yield name, values[name]


def _free_gpus(report: Report) -> Iterator[list[str]]:
    uses = wording.uses_of_free_gpus(report)
    for name, *cells in wording.free_gpus(report):
        yield [f"{'Free GPUs ' * (name in uses)}{name}, mean", *cells]


def _utilisation(report: Report) -> Iterator[list[str]]:
    for name in report.utilisation:
        shares = (wording.percent(side.utilisation.get(name)) for side in report.sides)
        yield [f"Utilisation of {printable(name)}", *shares]
