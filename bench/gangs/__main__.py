"""`python -m bench.gangs`: a line for each figure, and exit status 1 if any is past its limit."""

import sys

import click

from bench.gangs import large
from bench.gangs.waiting import beside_waiting_gangs
from bench.tenants.harness import Run, cpu_seconds

IN_MEMORY = [*large.SECONDS, *large.RATIOS]
NAMES = [*(case.name for case in IN_MEMORY), "waiting"]


def figures(scale, names):
    for case in IN_MEMORY:
        if case.name in names:
            yield case.name, case.meaning, case.measure(Run(scale, cpu_seconds, 5)), case.limit
    if "waiting" in names:
        longest_wait, cores = beside_waiting_gangs(scale)
        yield "waiting", "Longest wait of other pods beside 300 gangs, in seconds", longest_wait, 1
        yield "waiting", "Cores that the scheduler uses meanwhile", cores, 0.2


@click.command(context_settings={"show_default": True})
@click.option("--scale", type=click.FloatRange(0.1, 10), default=1.0, help="Of the full size.")
@click.argument("names", nargs=-1, type=click.Choice(NAMES), metavar="CASE")
def main(scale, names):
    """What large gangs, and many waiting ones, cost."""
    click.echo("| Case | What is measured | Figure | Limit | |\n|---|---|---|---|---|")
    failed = False
    for name, meaning, figure, limit in figures(scale, names or NAMES):
        verdict = "ok" if figure <= limit else "PAST THE LIMIT"
        click.echo(f"| {name} | {meaning} | {figure:.2f} | {limit} | {verdict} |")
        failed |= figure > limit
    sys.exit(failed)


if __name__ == "__main__":
    main()
