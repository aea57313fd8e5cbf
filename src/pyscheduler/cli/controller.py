"""`pyscheduler controller`."""

import sys
from typing import Any

import click

from pyscheduler.cli.options import kubeconfig_option
from pyscheduler.config import Duration
from pyscheduler.controller import Options, run
from pyscheduler.kube import CredentialsError
from pyscheduler.server import ServingError, ServingOptions
from pyscheduler.telemetry import logs


@click.command(context_settings={"show_default": True})
@kubeconfig_option
@click.option(
    "--leader-elect",
    type=bool,
    is_flag=False,
    flag_value=True,
    default=True,
    help="Whether to hold a Lease while working.",
)
@click.option(
    "--leader-elect-resource-name",
    "lease_name",
    default="pyscheduler-controller",
    help="The Lease, in the controller's own namespace.",
)
@click.option(
    "--deletion-cost-interval",
    type=Duration.parse,
    default="30s",
    metavar="DURATION",
    help="The time between updates of deletion costs; 0s turns them off.",
)
@click.option(
    "--secure-port",
    type=click.IntRange(0, 65535),
    default=10261,
    help="The port for probes and metrics; 0 turns serving off.",
)
@click.option("--bind-address", default=ServingOptions.bind_address, help="Where to listen.")
@click.option("-v", "--v", "verbosity", type=click.IntRange(0), default=0, help="Log verbosity.")
@click.option("--logging-format", type=click.Choice(["text", "json"]), default="text")
def controller(**flags: Any) -> None:
    """Keep the status of PodGroups and ElasticQuotas current.

    It also sets the deletion cost of pods that opt in, so that a scale-down empties nodes.
    """
    if flags["deletion_cost_interval"] < 0:
        raise click.UsageError("--deletion-cost-interval cannot be negative")
    if not flags["lease_name"]:
        raise click.UsageError("--leader-elect-resource-name cannot be empty")
    logs.configure(flags["verbosity"], flags["logging_format"])
    options = Options(
        flags["kubeconfig"],
        flags["lease_name"] if flags["leader_elect"] else None,
        ServingOptions(flags["secure_port"], flags["bind_address"]),
        flags["deletion_cost_interval"],
    )
    try:
        sys.exit(run(options))
    except (CredentialsError, ServingError) as error:
        raise click.ClickException(logs.printable(str(error))) from None
