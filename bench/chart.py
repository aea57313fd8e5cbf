"""`python -m bench.chart FILE -o docs/benchmark.svg`: the time to drain each backlog."""

from html import escape
from pathlib import Path

import click

from bench import report, results, targets

WIDTH, LEFT, LONGEST_BAR, TOP, ROW, BAR = 780, 170, 450, 76, 46, 15
# The picture brings its own background, so it is legible whichever theme the page has.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title, .ratio { font-weight: 600 } .title { font-size: 16px } .minor { fill: #59636e }
.page { fill: #ffffff } .pyscheduler { fill: #0969da } .kube-scheduler { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .minor { fill: #9198a1 }
  .page { fill: #0d1117 } .pyscheduler { fill: #4493f8 } .kube-scheduler { fill: #6e7681 }
}
"""
SHOWN = ("pyscheduler", "kube-scheduler")


def draw(workloads: list[tuple[str, dict]]) -> str:
    longest = max(_seconds(result, each) for _, result in workloads for each in SHOWN)
    height = TOP + ROW * len(workloads) + 4
    title = "Seconds to schedule a backlog (shorter is better)"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" role="img">',
        f"<title>{title}</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="page" width="{WIDTH}" height="{height}" rx="6"/>',
        _text(16, 28, title, "title"),
        _text(WIDTH - 16, 56, "speed", "minor", "end"),
    ]
    for index, contender in enumerate(SHOWN):
        x = LEFT + 120 * index
        parts += [_bar(x, 44, BAR, contender), _text(x + BAR + 6, 56, contender)]
    for row, (name, result) in enumerate(workloads):
        top = TOP + ROW * row
        parts += [
            _text(16, top + 12, name),
            _text(16, top + 29, f"{result['nodes']:,} x {result['pods']:,}", "minor"),
            _text(WIDTH - 16, top + 21, f"{targets.ratios(result)['speed']:.1f}x", "ratio", "end"),
        ]
        for index, contender in enumerate(SHOWN):
            y, seconds = top + (BAR + 2) * index, _seconds(result, contender)
            length = LONGEST_BAR * seconds / longest
            parts += [
                _bar(LEFT, y, length, contender),
                _text(LEFT + length + 6, y + 12, f"{seconds:.1f} s"),
            ]
    parts.insert(5, _text(16, 56, "nodes x pods", "minor"))
    return "\n".join([*parts, "</svg>\n"])


def _seconds(result: dict, contender: str) -> float:
    return result["contenders"][contender]["median"]["seconds"]


def _bar(x: float, y: float, length: float, style: str) -> str:
    return f'<rect class="{style}" x="{x}" y="{y}" width="{length:.1f}" height="{BAR}" rx="2"/>'


def _text(x: float, y: float, words: str, style: str = "", anchor: str = "start") -> str:
    place = f'x="{x:.0f}" y="{y}" text-anchor="{anchor}"'
    return f'<text class="{style}" {place}>{escape(words)}</text>'


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("-o", "--output", type=click.File("w", "utf-8"), default="-", help="The SVG file.")
def main(file: Path, output) -> None:
    """Draw the workloads of a results file that both schedulers ran."""
    workloads = report.in_order(results.load(file).get("workloads", {}))
    compared = [(name, result) for name, result in workloads if "speed" in targets.ratios(result)]
    if not compared:
        raise click.ClickException(f"{file} has no workload that both schedulers ran")
    output.write(draw(compared))


if __name__ == "__main__":
    main()
