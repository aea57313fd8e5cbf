"""Requests to a replica's own endpoints. Tests poll these, so each is kept cheap."""

import contextlib
import ssl

from prometheus_client.parser import text_string_to_metric_families
from urllib3.connection import HTTPSConnection

# A replica signs its own certificate, so there is nothing to verify it by. Without a context of
# ours, urllib3 would still load the system's authorities for each connection.
_UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_UNVERIFIED.check_hostname, _UNVERIFIED.verify_mode = False, ssl.CERT_NONE


def get(port, path, headers, timeout):
    """The response, with `.status` and `.data`."""
    connection = HTTPSConnection("127.0.0.1", port, ssl_context=_UNVERIFIED, timeout=timeout)
    with contextlib.closing(connection):
        connection.request("GET", path, headers=headers)
        return connection.getresponse()


def samples(response, prefix=""):
    """Those of a reply from /metrics whose names start with `prefix`."""
    assert response.status == 200, response.data
    lines = [line for line in response.data.decode().splitlines() if line.startswith(prefix)]
    families = text_string_to_metric_families("\n".join(lines))
    return [sample for family in families for sample in family.samples]
