"""The serving certificate: self-signed, or from files that may be rotated."""

import ipaddress
import os
import ssl
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pyscheduler.telemetry.logs import get_logger

_log = get_logger()

_CHECK_INTERVAL = 1.0


class ServingError(Exception):
    """The server cannot start. The message is one line."""


def serving_context(cert_file: Path | None, key_file: Path | None) -> ssl.SSLContext:
    if cert_file and key_file:
        return _RotatingCertificate(cert_file, key_file).context
    if cert_file or key_file:
        raise ServingError("--tls-cert-file and --tls-private-key-file must be given together")
    return _self_signed_context()


class _RotatingCertificate:
    def __init__(self, cert_file: Path, key_file: Path) -> None:
        self._files = (cert_file, key_file)
        self._contents: list[bytes] = []
        self._complaint = ""
        self._load_if_changed()

    def _load_if_changed(self) -> None:
        self._checked_at = time.monotonic()
        try:
            contents = [file.read_bytes() for file in self._files]
            if contents == self._contents:
                return
            context = _context_from(*self._files)
        except ssl.SSLError:
            certificate, key = self._files
            raise ServingError(
                f"{certificate} and {key} are not a PEM certificate and its unencrypted key"
            ) from None
        except OSError as error:
            raise ServingError(f"cannot read {error.filename}: {error.strerror}") from None
        context.sni_callback = self._on_handshake
        self.context, self._contents, self._complaint = context, contents, ""

    def _on_handshake(
        self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _context: object
    ) -> None:
        if time.monotonic() - self._checked_at >= _CHECK_INTERVAL:
            try:
                self._load_if_changed()
            except ServingError as error:
                if str(error) != self._complaint:
                    self._complaint = str(error)
                    _log.error("Keeping the last serving certificate", err=self._complaint)
        connection.context = self.context


def _context_from(certificate: str | Path, key: str | Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key, password="")
    return context


def _self_signed_context() -> ssl.SSLContext:
    # `ssl` reads keys only by path. A pipe has one, and needs no writable disk.
    with ExitStack() as pipes:
        paths = []
        for pem in self_signed_pair("pyscheduler"):
            reader, writer = os.pipe()
            pipes.callback(os.close, reader)
            with open(writer, "wb") as pipe:
                pipe.write(pem)
            paths.append(f"/dev/fd/{reader}")
        return _context_from(*paths)


def self_signed_pair(common_name: str) -> tuple[bytes, bytes]:
    """A certificate for 127.0.0.1 and localhost, and its key, as PEM."""
    # Slow to import, and not needed when a certificate is given or serving is off.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem), key.private_bytes(
        pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
