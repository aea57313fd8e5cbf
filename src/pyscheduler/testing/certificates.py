"""Throwaway keys for the local control plane."""

from pathlib import Path

from pyscheduler.server.tls import self_signed_pair


def write_key(path: Path) -> None:
    path.write_bytes(self_signed_pair("unused")[1])


def write_loopback_certificate(certificate_file: Path, key_file: Path) -> None:
    """Write a certificate for 127.0.0.1 and localhost that is its own authority."""
    certificate, key = self_signed_pair("local control plane")
    key_file.write_bytes(key)
    certificate_file.write_bytes(certificate)
