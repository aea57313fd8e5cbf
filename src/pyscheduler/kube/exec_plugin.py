"""Runs a kubeconfig's credential plugin (client.authentication.k8s.io)."""

import os
import subprocess
from datetime import datetime
from typing import Any

import msgspec

from pyscheduler.kube.kubeconfig import Cluster, CredentialsError, ExecPlugin
from pyscheduler.model import Fields

_TIMEOUT = 30.0


class ExecCredential(Fields):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Output(Fields):
    status: ExecCredential


def run_plugin(plugin: ExecPlugin, cluster: Cluster, authority: bytes) -> ExecCredential:
    """Blocks until the plugin has ended."""
    spec: dict[str, Any] = {"interactive": False}
    if plugin.provide_cluster_info:
        extensions = {entry.get("name"): entry.get("extension") for entry in cluster.extensions}
        spec["cluster"] = {
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": authority,
            "proxy-url": cluster.proxy_url,
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    environment = {
        **os.environ,
        **{variable.name: variable.value for variable in plugin.env},
        "KUBERNETES_EXEC_INFO": msgspec.json.encode(request).decode(),
    }

    def failure(problem: str) -> CredentialsError:
        return CredentialsError(" ".join(f"credential plugin {plugin.command} {problem}".split()))

    try:
        result = subprocess.run(
            [plugin.command, *plugin.args],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT,
        )
    except OSError as error:
        raise failure(f"cannot be run: {error.strerror}. {plugin.install_hint}") from None
    except subprocess.TimeoutExpired:
        raise failure(f"did not end within {_TIMEOUT:g} s") from None
    if result.returncode:
        complaint = result.stderr[-500:].decode(errors="replace")
        raise failure(f"exited with status {result.returncode}: {complaint}")
    try:
        credential = msgspec.json.decode(result.stdout, type=_Output).status
    except ValueError as error:
        raise failure(f"printed no ExecCredential: {error}") from None
    if not credential.token and not credential.client_certificate_data:
        raise failure("gave neither a token nor a certificate")
    return credential
