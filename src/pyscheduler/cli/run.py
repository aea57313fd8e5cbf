"""`pyscheduler run`, with kube-scheduler's flags where they apply."""

import sys
from pathlib import Path
from typing import Any

import click

from pyscheduler import app
from pyscheduler.cli.options import kubernetes_version_option, plugin_dir_option
from pyscheduler.config import Duration
from pyscheduler.server import PROBE_PATHS, ServingOptions
from pyscheduler.telemetry import logs

_FILE = click.Path(path_type=Path, dir_okay=False, exists=True)


class _GoStyleCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Go's flags allow `-v=4`, which click would read as the value "=4".
        return super().parse_args(ctx, ["-" + a if a.startswith("-v=") else a for a in args])


@click.command(cls=_GoStyleCommand, context_settings={"show_default": True})
@click.option("--config", type=Path, metavar="FILE", help="A KubeSchedulerConfiguration.")
@plugin_dir_option
@kubernetes_version_option("the API server's")
@click.option("--kubeconfig", type=_FILE, help="Wins over the one that the configuration names.")
@click.option(
    "--leader-elect",
    type=bool,
    is_flag=False,
    flag_value=True,
    default=None,
    help="Whether to hold a Lease while scheduling. Wins over the configuration.",
)
@click.option(
    "--secure-port",
    type=click.IntRange(0, 65535),
    default=ServingOptions.port,
    help="The port for probes and metrics; 0 turns serving off.",
)
@click.option("--bind-address", default=ServingOptions.bind_address, help="Where to listen.")
@click.option("--tls-cert-file", type=_FILE, help="Without it, a certificate is self-signed.")
@click.option("--tls-private-key-file", type=_FILE, help="The key of --tls-cert-file.")
@click.option("--authentication-kubeconfig", type=_FILE, help="For TokenReviews, if not our own.")
@click.option(
    "--authorization-kubeconfig", type=_FILE, help="For SubjectAccessReviews, if not our own."
)
@click.option(
    "--authorization-always-allow-paths",
    default=",".join(PROBE_PATHS),
    help="The paths that anyone may read.",
)
@click.option("-v", "--v", "verbosity", type=click.IntRange(0), default=0, help="Log verbosity.")
@click.option("--logging-format", type=click.Choice(["text", "json"]), default="text")
@click.option(
    "--pod-max-in-unschedulable-pods-duration",
    "max_parked",
    type=Duration.parse,
    default="5m",
    hidden=True,
)
def run(**flags: Any) -> None:
    """Schedule the pods that name one of the configuration's profiles.

    With no configuration, that is the pods with `schedulerName: pyscheduler`.
    """
    if (flags["tls_cert_file"] is None) != (flags["tls_private_key_file"] is None):
        raise click.UsageError("--tls-cert-file and --tls-private-key-file go together")
    logs.configure(flags["verbosity"], flags["logging_format"])
    options = app.Options(
        config=flags["config"],
        plugin_dirs=tuple(flags["plugin_dirs"]),
        kubeconfig=flags["kubeconfig"],
        leader_elect=flags["leader_elect"],
        serving=ServingOptions(
            flags["secure_port"],
            flags["bind_address"],
            flags["tls_cert_file"],
            flags["tls_private_key_file"],
        ),
        authentication_kubeconfig=flags["authentication_kubeconfig"],
        authorization_kubeconfig=flags["authorization_kubeconfig"],
        always_allow_paths=tuple(flags["authorization_always_allow_paths"].split(",")),
        max_parked=flags["max_parked"],
        kubernetes_version=flags["kubernetes_version"],
    )
    try:
        sys.exit(app.run(options))
    except app.StartupError as error:
        raise click.ClickException("\n".join(map(logs.printable, str(error).split("\n")))) from None
