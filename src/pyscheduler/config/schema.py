"""The fields of a KubeSchedulerConfiguration, with the checks that need no catalog."""

import re
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, field
from msgspec.structs import force_setattr

from pyscheduler.config.args import ArgsError, Duration, PluginArgs
from pyscheduler.config.errors import quote

GROUP = "kubescheduler.config.k8s.io"
API_VERSION = f"{GROUP}/v1"
OLD_API_VERSIONS = (f"{GROUP}/v1beta1", f"{GROUP}/v1beta2", f"{GROUP}/v1beta3")
KIND = "KubeSchedulerConfiguration"
DEFAULT_NAME = "pyscheduler"

Percentage = Annotated[int, Meta(ge=0, le=100)]
Int32 = Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)]

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_PREFIXED_NAME = re.compile(
    rf"(?=[^/]{{1,244}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/[A-Za-z0-9]([-A-Za-z0-9_.]{{0,61}}[A-Za-z0-9])?"
)


class Section(PluginArgs):
    """A part of the file. It is spelt and checked as a plugin's args are."""

    def _default_if_zero(self, *names: str) -> None:
        """Upstream cannot tell these fields' zero values from their absence."""
        for info in msgspec.structs.fields(self):
            if info.name in names and not getattr(self, info.name):
                force_setattr(self, info.name, info.default)


class LeaderElection(Section):
    leader_elect: bool = True
    lease_duration: Duration = Duration(15)
    renew_deadline: Duration = Duration(10)
    retry_period: Duration = Duration(2)
    resource_lock: str = "leases"
    resource_name: str = DEFAULT_NAME
    resource_namespace: str = ""
    """Empty for the namespace that the scheduler runs in."""

    def __post_init__(self) -> None:
        self._default_if_zero(
            "lease_duration", "renew_deadline", "retry_period", "resource_lock", "resource_name"
        )
        if not self.leader_elect:
            return
        if self.resource_lock != "leases":
            raise ArgsError("resourceLock", 'must be "leases"')
        if self.retry_period < 0:
            raise ArgsError("retryPeriod", "must be greater than 0")
        if self.renew_deadline <= 1.2 * self.retry_period:
            raise ArgsError(
                "renewDeadline",
                f"{self.renew_deadline:g}s must be greater than 1.2 times "
                f"retryPeriod ({self.retry_period:g}s)",
            )
        if self.lease_duration <= self.renew_deadline:
            raise ArgsError(
                "leaseDuration",
                f"{self.lease_duration:g}s must be greater than "
                f"renewDeadline ({self.renew_deadline:g}s)",
            )


class ClientConnection(Section):
    kubeconfig: str = ""
    accept_content_types: str = ""
    content_type: str = ""
    qps: float | None = None
    """None for no client-side rate."""
    burst: Annotated[int, Meta(ge=0)] = 100

    def __post_init__(self) -> None:
        self._default_if_zero("burst")
        if self.qps is not None and self.qps <= 0:
            force_setattr(self, "qps", None)


class ExtenderTLSConfig(Section):
    """Where both are given, the data is used and the file is not."""

    insecure: bool = False
    server_name: str = ""
    cert_file: str = ""
    key_file: str = ""
    ca_file: str = ""
    cert_data: bytes = b""
    key_data: bytes = b""
    ca_data: bytes = b""

    def __post_init__(self) -> None:
        if self.insecure and (self.ca_file or self.ca_data):
            raise ArgsError("insecure", "cannot be combined with caFile or caData")


class ManagedResource(Section):
    name: str
    ignored_by_scheduler: bool = False

    def __post_init__(self) -> None:
        native = "kubernetes.io/" in self.name or self.name.startswith("requests.")
        if native or not _PREFIXED_NAME.fullmatch(self.name):
            raise ArgsError(
                "name", f"{quote(self.name)} is not an extended resource, such as example.com/gpu"
            )


class Extender(Section):
    FIELD_HINTS: ClassVar[dict[str, str]] = {
        "ignoreWithoutName": "tutorials spread it, but no kube-scheduler has had it: remove it. "
        '"ignorable" lets pods pass when the extender fails, and "managedResources" limits it '
        "to some pods",
        "apiVersion": "it belongs to the old Policy file: remove it",
    }

    url_prefix: str = ""
    filter_verb: str = ""
    preempt_verb: str = ""
    prioritize_verb: str = ""
    weight: int = 0
    bind_verb: str = ""
    enable_https: bool = field(default=False, name="enableHTTPS")
    tls_config: ExtenderTLSConfig | None = None
    http_timeout: Annotated[Duration, Meta(ge=0)] = Duration(5)
    node_cache_capable: bool = False
    managed_resources: tuple[ManagedResource, ...] = ()
    ignorable: bool = False

    def __post_init__(self) -> None:
        self._default_if_zero("http_timeout")
        if self.prioritize_verb and self.weight <= 0:
            raise ArgsError("weight", "must be greater than 0 when prioritizeVerb is set")
        is_called = self.filter_verb or self.preempt_verb or self.prioritize_verb or self.bind_verb
        if is_called and not _is_http_url(self.url_prefix):
            raise ArgsError("urlPrefix", "must be an http:// or https:// URL")


def _is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


class PluginEntry(Section):
    name: str
    weight: Int32 = 0


class PluginSet(Section):
    enabled: tuple[PluginEntry, ...] = ()
    disabled: tuple[PluginEntry, ...] = ()


class Plugins(Section):
    FIELD_HINTS: ClassVar[dict[str, str]] = {
        "normalizeScore": 'it runs with "score"',
        "unreserve": 'it runs with "reserve"',
        "enabled": 'put it under an extension point or "multiPoint"',
        "disabled": 'put it under an extension point or "multiPoint"',
    }

    multi_point: PluginSet = PluginSet()
    pre_enqueue: PluginSet = PluginSet()
    queue_sort: PluginSet = PluginSet()
    pre_filter: PluginSet = PluginSet()
    filter: PluginSet = PluginSet()
    post_filter: PluginSet = PluginSet()
    pre_score: PluginSet = PluginSet()
    score: PluginSet = PluginSet()
    reserve: PluginSet = PluginSet()
    permit: PluginSet = PluginSet()
    pre_bind: PluginSet = PluginSet()
    bind: PluginSet = PluginSet()
    post_bind: PluginSet = PluginSet()
    placement_generate: PluginSet = PluginSet()
    placement_score: PluginSet = PluginSet()
    pod_group_post_filter: PluginSet = PluginSet()

    def by_key(self) -> dict[str, PluginSet]:
        return {info.encode_name: getattr(self, info.name) for info in msgspec.structs.fields(self)}


class PluginConfig(Section):
    name: str
    args: Any = None


class ProfileSection(Section):
    FIELD_HINTS: ClassVar[dict[str, str]] = {
        "name": 'did you mean "schedulerName"?',
        "extenders": "extenders serve all profiles: move it to the top level",
    }

    scheduler_name: Annotated[str, Meta(min_length=1)] | None = None
    percentage_of_nodes_to_score: Percentage | None = None
    plugins: Plugins = Plugins()
    plugin_config: tuple[PluginConfig, ...] = ()


class ConfigFile(Section):
    FIELD_HINTS: ClassVar[dict[str, str]] = {
        "metadata": "this file is not an API object and has none: remove it",
        "algorithmSource": 'policies were replaced by "profiles" and "extenders"',
        "disablePreemption": "disable DefaultPreemption at a profile's postFilter instead",
        "hardPodAffinitySymmetricWeight": "set InterPodAffinity's hardPodAffinityWeight instead",
        "healthzBindAddress": "use the flags --bind-address and --secure-port instead",
        "metricsBindAddress": "use the flags --bind-address and --secure-port instead",
        "schedulerName": 'it belongs in an item of "profiles"',
        "plugins": 'it belongs in an item of "profiles"',
        "pluginConfig": 'it belongs in an item of "profiles"',
    }

    api_version: str = API_VERSION
    kind: Literal["KubeSchedulerConfiguration"] = "KubeSchedulerConfiguration"
    parallelism: Annotated[int, Meta(gt=0)] = 16
    enable_profiling: bool = True
    enable_contention_profiling: bool = True
    leader_election: LeaderElection = field(default_factory=LeaderElection)
    client_connection: ClientConnection = field(default_factory=ClientConnection)
    percentage_of_nodes_to_score: Percentage = 0
    pod_initial_backoff_seconds: Annotated[int, Meta(gt=0)] = 1
    pod_max_backoff_seconds: int = 10
    delay_cache_until_active: bool = False
    profiles: tuple[ProfileSection, ...] = ()
    extenders: tuple[Extender, ...] = ()

    def __post_init__(self) -> None:
        if self.pod_max_backoff_seconds < self.pod_initial_backoff_seconds:
            raise ArgsError(
                "podMaxBackoffSeconds",
                f"{self.pod_max_backoff_seconds} must be at least "
                f"podInitialBackoffSeconds ({self.pod_initial_backoff_seconds})",
            )
        self._check_profile_names()
        self._check_extenders()

    def _check_profile_names(self) -> None:
        seen: set[str] = set()
        for index, profile in enumerate(self.profiles if len(self.profiles) > 1 else ()):
            path = f"profiles[{index}].schedulerName"
            if profile.scheduler_name is None:
                raise ArgsError(path, "is required when there are several profiles")
            if profile.scheduler_name in seen:
                raise ArgsError(path, f"another profile is named {quote(profile.scheduler_name)}")
            seen.add(profile.scheduler_name)

    def _check_extenders(self) -> None:
        binders = [index for index, extender in enumerate(self.extenders) if extender.bind_verb]
        if len(binders) > 1:
            raise ArgsError(f"extenders[{binders[1]}].bindVerb", "only one extender may bind")
        managed: set[str] = set()
        for index, extender in enumerate(self.extenders):
            for position, resource in enumerate(extender.managed_resources):
                if resource.name in managed:
                    raise ArgsError(
                        f"extenders[{index}].managedResources[{position}].name",
                        f"{quote(resource.name)} is already managed by an extender",
                    )
                managed.add(resource.name)
