"""Runs a kubeconfig's credential plugin (client.authentication.k8s.io)."""

import os
import signal
import subprocess
from contextlib import suppress
from datetime import datetime
from subprocess import DEVNULL, PIPE, CompletedProcess
from typing import Any

import msgspec

from pyscheduler.kube.auth.kubeconfig import Cluster, CredentialsError, ExecPlugin
from pyscheduler.model import Fields

_TIMEOUT = 30.0
_STDIN, _STDERR = 0, 2


class ExecCredential(Fields):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Output(Fields):
    status: ExecCredential


def run_plugin(
    plugin: ExecPlugin, cluster: Cluster, authority: bytes, *, is_renewal: bool
) -> ExecCredential:
    """Blocks until the plugin has ended.

    Someone at a terminal sees what the first run says, and may take any time to sign in. No one
    waits for a renewal, so that never gets the terminal, and it has a time limit.
    """

    def failure(problem: str, said: bytes | None = None) -> CredentialsError:
        if said:
            problem += f": {said[-500:].decode(errors='replace')}"
        return CredentialsError(" ".join(f"credential plugin {plugin.command} {problem}".split()))

    if plugin.interactive_mode == "Always" and not (is_renewal or os.isatty(_STDIN)):
        raise failure("has interactiveMode: Always, but standard input is not a terminal")
    is_attended = not is_renewal and (os.isatty(_STDIN) or os.isatty(_STDERR))
    is_interactive = is_attended and os.isatty(_STDIN) and plugin.interactive_mode != "Never"

    spec: dict[str, Any] = {"interactive": is_interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, authority)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    command = [plugin.command, *plugin.args]
    environment = {
        **os.environ,
        **{variable.name: variable.value for variable in plugin.env},
        "KUBERNETES_EXEC_INFO": msgspec.json.encode(request).decode(),
    }
    try:
        if is_attended:
            stdin = None if is_interactive else DEVNULL
            result = subprocess.run(command, env=environment, stdin=stdin, stdout=PIPE)
        elif is_renewal:
            result = _run_detached(command, environment)
        else:
            result = subprocess.run(
                command, env=environment, stdin=DEVNULL, capture_output=True, timeout=_TIMEOUT
            )
    except OSError as error:
        raise failure(f"cannot be run: {error.strerror}. {plugin.install_hint}") from None
    except ValueError as error:  # as for "=" in a variable's name
        raise failure(f"cannot be run: {error}") from None
    except subprocess.TimeoutExpired as error:
        raise failure(f"did not end within {_TIMEOUT:g} s", error.stderr) from None
    if result.returncode:
        raise failure(f"exited with status {result.returncode}", result.stderr)
    try:
        credential = msgspec.json.decode(result.stdout, type=_Output).status
    except ValueError as error:
        raise failure(f"printed no ExecCredential: {error}") from None
    if not credential.token and not credential.client_certificate_data:
        raise failure("gave neither a token nor a certificate")
    return credential


def _run_detached(command: list[str], environment: dict[str, str]) -> CompletedProcess[bytes]:
    """In a session of its own it cannot prompt on /dev/tty, and its children end with it."""
    with subprocess.Popen(
        command, env=environment, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, start_new_session=True
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=_TIMEOUT)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return CompletedProcess(command, process.returncode, stdout, stderr)


def _cluster_info(cluster: Cluster, authority: bytes) -> dict[str, Any]:
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    extensions = {entry.get("name"): entry.get("extension") for entry in cluster.extensions}
    config = extensions.get("client.authentication.k8s.io/exec")
    return {name: value for name, value in fields.items() if value} | {"config": config}
