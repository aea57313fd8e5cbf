"""Keeps tokens and certificates current while they rotate."""

import base64
import math
import os
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from pyscheduler.kube.auth.exec_plugin import ExecCredential, run_plugin
from pyscheduler.kube.auth.kubeconfig import (
    SERVICE_ACCOUNT_DIR,
    CredentialsError,
    User,
    find_target,
    proxy_for,
)
from pyscheduler.telemetry.logs import get_logger

_log = get_logger()

_RETRY_AFTER_FAILURE = 5.0
_MIN_PLUGIN_INTERVAL = 1.0
_LEGAL_IN_HEADER_NAME = "!#$&'*+^`|"


class Pem(NamedTuple):
    authority: bytes
    certificate: bytes
    key: bytes


@dataclass(frozen=True, repr=False)
class Identity:
    """What a request presents. A new one is made only when something in it has changed."""

    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext
    pem: Pem


class Credentials:
    """The way to one API server. Any thread may use it.

    It comes from `kubeconfig`, else KUBECONFIG, else ~/.kube/config, else the pod's service
    account. Making one may wait for someone at a terminal to sign in. Raises `CredentialsError`.
    """

    def __init__(
        self,
        kubeconfig: str | Path | None = None,
        context: str | None = None,
        *,
        reload_interval: float = 60.0,
        service_account_dir: Path = SERVICE_ACCOUNT_DIR,
    ) -> None:
        target = find_target(kubeconfig, context, service_account_dir)
        self._cluster = target.cluster
        self._user = target.user
        self.namespace = target.namespace
        """The context's, else that of the pod that we run in."""
        self.server = target.cluster.server.rstrip("/")
        self.tls_server_name = target.cluster.tls_server_name or None
        self.proxy = proxy_for(target.cluster)
        self._reload_interval = reload_interval
        self._lock = threading.Lock()
        self._issued = ExecCredential()
        self._token = target.user.token
        self._rejected_at = self._plugin_due_at = -math.inf
        self.reload_at = 0.0
        """When, by the monotonic clock, `reload` is next due."""
        self.identity = self._load(None)

    def reload(self, rejected: Identity | None = None) -> Identity:
        """Read the files again if that is due, or if the server has `rejected` what they held.

        It may run a credential plugin, so keep it off event loops. On failure the last good
        identity stays.
        """
        with self._lock:
            now = time.monotonic()
            if rejected is self.identity:
                if now >= self._rejected_at + _MIN_PLUGIN_INTERVAL:
                    self._rejected_at = self._plugin_due_at = now
            elif now < self.reload_at:
                return self.identity
            try:
                self.identity = self._load(self.identity)
            except CredentialsError as error:
                _log.error("Cannot reload credentials; keeping the last ones", err=str(error))
                self.reload_at = time.monotonic() + min(_RETRY_AFTER_FAILURE, self._reload_interval)
            return self.identity

    def official_client(self, may_write: Callable[[], bool] = lambda: True) -> Any:
        """A blocking `kubernetes.client.ApiClient` that follows these credentials and the fence."""
        import kubernetes  # Slow to import, and few plugins want it.
        import urllib3

        client: Any = kubernetes.client
        configuration = client.Configuration(host=self.server)
        configuration.verify_ssl = not self._cluster.insecure_skip_tls_verify
        configuration.tls_server_name = self.tls_server_name
        configuration.proxy = str(self.proxy) if self.proxy else None
        configuration.no_proxy = ""  # `self.proxy` has taken that into account
        if self.proxy and self.proxy.user:
            login = f"{self.proxy.user}:{self.proxy.password or ''}"
            configuration.proxy_headers = urllib3.make_headers(proxy_basic_auth=login)
        api_client: Any = client.ApiClient(configuration)
        transport = api_client.rest_client
        send = transport.request

        def request(method: str, url: str, headers: Any = None, *args: Any, **options: Any) -> Any:
            def attempt(identity: Identity) -> Any:
                if method != "GET" and not may_write():
                    raise client.ApiException(status=0, reason="not the leader")
                transport.pool_manager.connection_pool_kw["ssl_context"] = identity.tls
                # A header may be repeated. Its value goes out as Latin-1, and is read as UTF-8.
                ours = [(name, text.encode().decode("latin-1")) for name, text in identity.headers]
                merged = urllib3.HTTPHeaderDict(headers or {})
                for name, _ in ours:
                    merged.discard(name)
                merged.extend(ours)
                return send(method, url, merged, *args, **options)

            identity = self.reload()
            response = attempt(identity)
            if response.status == 401 and (fresh := self.reload(identity)) is not identity:
                response.read()
                return attempt(fresh)
            return response

        transport.request = request
        return api_client

    def _load(self, previous: Identity | None) -> Identity:
        cluster, user = self._cluster, self._user
        authority = cluster.certificate_authority_data or _read(cluster.certificate_authority)
        self._run_plugin_if_due(authority, is_renewal=previous is not None)
        issued = self._issued
        pem = Pem(
            authority,
            issued.client_certificate_data.encode()
            or user.client_certificate_data
            or _read(user.client_certificate),
            issued.client_key_data.encode() or user.client_key_data or _read(user.client_key),
        )
        headers = tuple(self._headers())
        self.reload_at = min(time.monotonic() + self._reload_interval, self._plugin_due_at)
        if previous is None or previous.pem != pem:
            return Identity(headers, tls_context(pem, cluster.insecure_skip_tls_verify), pem)
        return previous if previous.headers == headers else Identity(headers, previous.tls, pem)

    def _headers(self) -> Iterator[tuple[str, str]]:
        user = self._user
        if token := self._current_token():
            if not (token.isascii() and token.isprintable()):
                raise CredentialsError("the token holds characters that no token can have")
            yield "Authorization", f"Bearer {token}"
        elif user.token_file:
            raise CredentialsError(f"token file {user.token_file} is empty")
        elif user.username:
            login = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
            yield "Authorization", f"Basic {login}"
        yield from _impersonation(user)

    def _current_token(self) -> str:
        user = self._user
        if not user.token:
            return (_read(user.token_file).decode(errors="replace") or self._issued.token).strip()
        with suppress(CredentialsError):  # `token` serves until `tokenFile` can be read
            self._token = _read(user.token_file).decode(errors="replace").strip() or self._token
        return self._token.strip()

    def _run_plugin_if_due(self, authority: bytes, *, is_renewal: bool) -> None:
        if self._user.exec is None:
            self._plugin_due_at = math.inf
        elif time.monotonic() >= self._plugin_due_at:
            try:
                self._issued = run_plugin(
                    self._user.exec, self._cluster, authority, is_renewal=is_renewal
                )
            finally:
                self._plugin_due_at = time.monotonic() + _MIN_PLUGIN_INTERVAL
            expiry = self._issued.expiration_timestamp
            lifetime = expiry.timestamp() - time.time() if expiry else math.inf
            # Ahead of the expiry, so that no request has to wait for the plugin.
            self._plugin_due_at = max(self._plugin_due_at, time.monotonic() + 0.8 * lifetime)


def _impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.impersonate)] if user.impersonate else []
    if user.impersonate_uid:
        headers.append(("Impersonate-Uid", user.impersonate_uid))
    headers += (("Impersonate-Group", group) for group in user.impersonate_groups)
    for key, values in user.impersonate_extra.items():
        name = f"Impersonate-Extra-{quote(key, safe=_LEGAL_IN_HEADER_NAME)}"
        headers += ((name, value) for value in values)
    for name, value in headers:
        if not value.isprintable():
            raise CredentialsError(f"the value for {name} holds characters that no header can have")
    return headers


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes() if path else b""
    except OSError as error:
        raise CredentialsError(f"cannot read {path}: {error.strerror}") from None


def tls_context(pem: Pem, insecure: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Older clusters' certificates lack key identifiers. kubectl accepts them, and it trusts an
    # intermediate that is given as the authority.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        if insecure:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif pem.authority:
            context.load_verify_locations(cadata=pem.authority.decode("ascii", errors="ignore"))
        else:
            context.load_default_certs()
    except (ssl.SSLError, ValueError):
        raise CredentialsError("the certificate authority is not a PEM certificate") from None
    if pem.certificate or pem.key:
        try:
            with _as_file(pem.certificate) as certificate, _as_file(pem.key) as key:
                context.load_cert_chain(certificate, key, password="")
        except OSError:
            raise CredentialsError(
                "the client certificate and key are not a matching, unencrypted PEM pair"
            ) from None
    return context


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """`ssl` reads keys only by path. A pipe has one, and needs no writable disk."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    os.write(writer, content)
    os.close(writer)
    try:
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)
