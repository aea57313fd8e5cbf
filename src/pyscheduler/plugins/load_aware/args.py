"""The args that say where load is read from."""

import re
from typing import Literal
from urllib.parse import urlsplit

from msgspec import field

from pyscheduler.framework import ArgsError, Duration, PluginArgs


class MetricProvider(PluginArgs):
    type: Literal["KubernetesMetricsServer", "Prometheus", "SignalFx"] = "KubernetesMetricsServer"
    address: str = ""
    token: str = ""
    insecure_skip_verify: bool = False
    ca_file: str = ""

    def __post_init__(self) -> None:
        _check_url("address", self.address)
        if not re.fullmatch(r"[!-~]*", self.token.strip()):
            raise ArgsError("token", "must be one word of printable ASCII")
        if self.insecure_skip_verify and self.ca_file:
            raise ArgsError("caFile", "cannot be used with insecureSkipVerify")


class LoadArgs(PluginArgs):
    metric_provider: MetricProvider = field(default_factory=MetricProvider)
    watcher_address: str = ""
    refresh_interval: Duration = Duration(30)
    max_age: Duration = Duration(180)
    window: Duration = Duration(900)

    def __post_init__(self) -> None:
        _check_url("watcherAddress", self.watcher_address)
        if self.metric_provider.type == "SignalFx" and not self.watcher_address:
            raise ArgsError(
                "metricProvider.type",
                "SignalFx is read only through a load-watcher; set watcherAddress",
            )
        for name, seconds in (("refreshInterval", self.refresh_interval), ("window", self.window)):
            if seconds < 1:
                raise ArgsError(name, "must be at least 1s")
        if self.max_age <= self.refresh_interval:
            raise ArgsError("maxAge", "must be longer than refreshInterval")


def _check_url(name: str, url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if url and (not is_valid or "?" in url or "#" in url):
        raise ArgsError(name, "must be an http:// or https:// URL with no query")
