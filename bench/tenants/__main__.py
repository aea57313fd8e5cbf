"""`python -m bench.tenants`: a line for each case, and exit status 1 if any is past its limit."""

import sys

import click

from bench.tenants import CASES
from bench.tenants.harness import Run, cpu_seconds


@click.command(context_settings={"show_default": True})
@click.option("--scale", type=click.FloatRange(0.1, 10), default=1.0, help="Of the full size.")
@click.argument("names", nargs=-1, type=click.Choice([case.name for case in CASES]), metavar="CASE")
def main(scale, names):
    """Each figure is a ratio of two measurements in one process."""
    click.echo("| Case | What is compared | Ratio | Limit | |\n|---|---|---|---|---|")
    failed = False
    for case in CASES:
        if not names or case.name in names:
            ratio = case.measure(Run(scale, cpu_seconds, repeats=5))
            verdict = "ok" if ratio <= case.limit else "PAST THE LIMIT"
            click.echo(f"| {case.name} | {case.meaning} | {ratio:.2f} | {case.limit} | {verdict} |")
            failed |= ratio > case.limit
    sys.exit(failed)


if __name__ == "__main__":
    main()
