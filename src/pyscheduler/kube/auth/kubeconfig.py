"""Finds the cluster and the user as kubectl and an in-cluster client do.

The official loader is not used: importing it is slow, it copies keys to temporary files, and in a
KUBECONFIG list it lets the last `current-context` win, where kubectl takes the first.
"""

import ipaddress
import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal
from urllib.request import getproxies_environment

import msgspec
from yarl import URL

from pyscheduler.config import ConfigError, lenient

SERVICE_ACCOUNT_DIR = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_BASE64_FIELDS = ("certificate-authority-data", "client-certificate-data", "client-key-data")


class CredentialsError(Exception):
    """The way to the API server cannot be worked out. The message is one line."""


class _Section(msgspec.Struct, rename="kebab", kw_only=True):
    pass


class Cluster(_Section):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[dict[str, Any]] = []


class _Variable(_Section):
    name: str
    value: str = ""


class ExecPlugin(msgspec.Struct, rename="camel", kw_only=True):
    command: str
    api_version: str
    args: list[str] = []
    env: list[_Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = "IfAvailable"


class User(_Section):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    username: str = ""
    password: str = ""
    impersonate: str = msgspec.field(default="", name="as")
    impersonate_uid: str = msgspec.field(default="", name="as-uid")
    impersonate_extra: dict[str, list[str]] = msgspec.field(default={}, name="as-user-extra")
    impersonate_groups: list[str] = msgspec.field(default_factory=list, name="as-groups")
    exec: ExecPlugin | None = None
    auth_provider: dict[str, Any] | None = None


class _Context(_Section):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(_Section):
    name: str
    cluster: Cluster = msgspec.field(default_factory=Cluster)
    user: User = msgspec.field(default_factory=User)
    context: _Context = msgspec.field(default_factory=_Context)


class _File(_Section):
    current_context: str = ""
    clusters: list[_Entry] = []
    users: list[_Entry] = []
    contexts: list[_Entry] = []


@dataclass(frozen=True)
class Target:
    """A cluster and who we are to it. Its paths are absolute."""

    cluster: Cluster
    user: User
    namespace: str


def find_target(
    kubeconfig: str | Path | None, context: str | None, service_account_dir: Path
) -> Target:
    if kubeconfig:
        paths = [Path(os.path.expanduser(kubeconfig))]
    else:
        listed = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
        paths = [Path(path) for path in listed.split(os.pathsep) if _is_there(path)]
    files = [_read(path) for path in paths]
    where = f"kubeconfig {os.pathsep.join(map(str, paths))}"
    context = context or next((each.current_context for each in files if each.current_context), "")
    if context and not files:
        raise CredentialsError(f"context {context!r} was asked for, but there is no kubeconfig")
    if context:
        target = _from_files(files, context, where)
    # A file that was asked for never gives way to the pod's own cluster, which may be another.
    elif not kubeconfig and (in_cluster := _in_cluster(service_account_dir)):
        target = in_cluster
    elif files:
        raise CredentialsError(f"{where} sets no current-context")
    else:
        raise CredentialsError(
            "no cluster found: pass --kubeconfig, point KUBECONFIG at a file, "
            "create ~/.kube/config or run in a pod"
        )
    namespace = target.namespace or _namespace_of_pod(service_account_dir) or "default"
    return replace(target, namespace=namespace)


def _is_there(path: str) -> bool:
    return os.path.exists(path) and not os.path.isdir(path)


def _namespace_of_pod(directory: Path) -> str:
    try:
        mounted = (directory / "namespace").read_text().strip()
    except OSError:
        return ""
    return os.environ.get("POD_NAMESPACE") or mounted


def default_namespace(kubeconfig: str | Path | None, context: str | None) -> str:
    """Unlike making `Credentials`, this runs no credential plugin."""
    return find_target(kubeconfig, context, SERVICE_ACCOUNT_DIR).namespace


def proxy_for(cluster: Cluster) -> URL | None:
    """The cluster's `proxy-url`, else the environment's proxy unless NO_PROXY exempts it."""
    server = _url(cluster.server, "server")
    if cluster.proxy_url:
        return _url(cluster.proxy_url, "proxy-url")
    proxies = getproxies_environment()
    proxy = proxies.get(server.scheme)
    exempt = ["localhost", "127.0.0.0/8", "::1", *proxies.get("no", "").lower().split(",")]
    if not proxy or any(_exempts(entry.strip(), server) for entry in exempt):
        return None
    return _url(proxy if "://" in proxy else f"http://{proxy}", "the environment's proxy")


def _exempts(entry: str, server: URL) -> bool:
    host = server.host or ""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        domain = entry.removesuffix(f":{server.port}").lstrip("*.")
        return entry == "*" or (bool(domain) and f".{host}".endswith(f".{domain}"))


def _url(text: str, what: str) -> URL:
    try:
        url = URL(text)
    except ValueError as error:
        raise CredentialsError(f"{what} is not a URL: {error}") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise CredentialsError(f"{what} must be an http:// or https:// URL")
    return url


def _in_cluster(directory: Path) -> Target | None:
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    port = os.environ.get("KUBERNETES_SERVICE_PORT")
    if not host or not port:
        return None
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    cluster = Cluster(server=f"https://{address}", certificate_authority=str(directory / "ca.crt"))
    return Target(cluster, User(token_file=str(directory / "token")), "")


def _from_files(files: list[_File], context_name: str, where: str) -> Target:
    def first(kind: str, name: str) -> _Entry:
        entries: list[_Entry] = [entry for file in files for entry in getattr(file, f"{kind}s")]
        for entry in entries:
            if entry.name == name:
                return entry
        known = ", ".join(repr(entry.name) for entry in entries) or "none"
        raise CredentialsError(f"{where} has no {kind} {name!r} (it has {known})")

    context = first("context", context_name).context
    cluster = first("cluster", context.cluster).cluster
    if not cluster.server:
        raise CredentialsError(f"{where}: cluster {context.cluster!r} has no server")
    if "://" not in cluster.server:
        cluster.server = f"https://{cluster.server}"
    user = first("user", context.user).user if context.user else User()
    if user.auth_provider:
        raise CredentialsError(
            f"{where}: user {context.user!r} has an auth-provider; use an exec plugin instead"
        )
    if not user.impersonate and (
        user.impersonate_uid or user.impersonate_groups or user.impersonate_extra
    ):
        raise CredentialsError(
            f"{where}: user {context.user!r} has as-uid, as-groups or as-user-extra, but no as"
        )
    return Target(cluster, _as_presented(user, cluster), context.namespace)


def _as_presented(user: User, cluster: Cluster) -> User:
    """Without the fields that kubectl would not use."""
    if cluster.server.lower().startswith("http://"):  # no secret is sent in the clear
        return User(
            impersonate=user.impersonate,
            impersonate_uid=user.impersonate_uid,
            impersonate_groups=user.impersonate_groups,
            impersonate_extra=user.impersonate_extra,
        )
    has_certificate = user.client_certificate or user.client_certificate_data
    if not has_certificate:
        user.client_key, user.client_key_data = "", b""
    if user.token or user.token_file or user.username or has_certificate:
        user.exec = None
    return user


def _read(path: Path) -> _File:
    try:
        data = path.read_bytes() if path.is_file() else _read_pipe(path)
        documents = lenient.read_documents(lenient.decode_text(data), str(path))
        file = msgspec.convert(_unfolded(documents[0].value), _File) if documents else _File()
    except OSError as error:
        raise CredentialsError(f"cannot read kubeconfig {path}: {error.strerror}") from None
    except ConfigError as error:
        raise CredentialsError(f"kubeconfig {error}") from None
    except msgspec.ValidationError as error:
        raise CredentialsError(f"kubeconfig {path}: {' '.join(str(error).split())}") from None

    def beside(name: str) -> str:
        return name and str(path.absolute().parent / name)

    for entry in file.clusters:
        entry.cluster.certificate_authority = beside(entry.cluster.certificate_authority)
    for user in (entry.user for entry in file.users):
        user.token_file = beside(user.token_file)
        user.client_certificate = beside(user.client_certificate)
        user.client_key = beside(user.client_key)
        if user.exec and os.sep in user.exec.command:
            user.exec.command = beside(user.exec.command)
    return file


@cache
def _read_pipe(path: Path) -> bytes:
    """It can be read only once, and a command may need the namespace before it connects."""
    return path.read_bytes()


def _unfolded(value: Any) -> Any:
    """kubectl reads base64 that is folded over lines."""
    if isinstance(value, list):
        return [_unfolded(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: "".join(str(item).split()) if key in _BASE64_FIELDS else _unfolded(item)
        for key, item in value.items()
    }
