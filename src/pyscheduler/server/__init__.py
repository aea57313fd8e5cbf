"""The scheduler's own HTTPS endpoints."""

from pyscheduler.server.access import PROBE_PATHS, AccessControl
from pyscheduler.server.https import Server, ServingOptions
from pyscheduler.server.tls import ServingError

__all__ = ["PROBE_PATHS", "AccessControl", "Server", "ServingError", "ServingOptions"]
