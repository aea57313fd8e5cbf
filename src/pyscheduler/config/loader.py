"""From a file to the configuration in effect."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from pyscheduler.config.catalog import Catalog
from pyscheduler.config.configuration import Configuration, MissingFile
from pyscheduler.config.decoder import decode
from pyscheduler.config.document import Value, read_documents, read_file
from pyscheduler.config.errors import ConfigError, Location, did_you_mean, quote
from pyscheduler.config.profiles import build_profiles
from pyscheduler.config.schema import API_VERSION, KIND, OLD_API_VERSIONS, ConfigFile
from pyscheduler.model.versions import OLDEST

_EMPTY = f"apiVersion: {API_VERSION}\nkind: {KIND}\n"
_STATES_KIND = re.compile(rf"""^[^#\n]*?\bkind["']?\s*:\s*["']?{KIND}\b""", re.MULTILINE)
_OLD_ADDRESS_FIELDS = ("healthzBindAddress", "metricsBindAddress")


def load(path: Path | None, catalog: Catalog) -> Configuration:
    """Read a file, or give the defaults for None. Raises `ConfigError`."""
    if path is None:
        return parse(_EMPTY, "defaults", catalog)
    return parse(read_file(path), str(path), catalog)


def parse(data: str | bytes, name: str, catalog: Catalog) -> Configuration:
    """Like `load`, for a file's content. `name` stands for the file in messages."""
    warnings = list(catalog.warnings)
    root = _upgrade(_find_configuration(read_documents(data, name), name), warnings)
    file = decode(root, ConfigFile)
    profiles = build_profiles(file, root, catalog, warnings, OLDEST)
    warnings += _clashes_with_default_scheduler(file, root)
    return Configuration(
        profiles=profiles,
        leader_election=file.leader_election,
        client_connection=file.client_connection,
        pod_initial_backoff_seconds=file.pod_initial_backoff_seconds,
        pod_max_backoff_seconds=file.pod_max_backoff_seconds,
        delay_cache_until_active=file.delay_cache_until_active,
        extenders=file.extenders,
        warnings=tuple(dict.fromkeys(warnings)),
        missing_files=tuple(_missing_files(file, root)),
        kubernetes_version=OLDEST,
        _profiles_for=lambda version: build_profiles(file, root, catalog, [], version),
    )


def _find_configuration(documents: list[Value], name: str) -> Value:
    """The one configuration, which may lie in a ConfigMap among other manifests."""
    if not documents:
        raise ConfigError((Location(name), f"the file is empty; expected a {KIND}"))
    documents = list(map(_without_configz_wrapper, documents))
    found = [root for document in documents for root in _configurations_in(document)]
    if len(found) > 1:
        raise found[1].error(f"a second {KIND}; the first is at {found[0].location}")
    # Anything but a manifest is likely a part of the configuration, cut off by a stray `---`.
    for document in documents:
        if document.type is not dict:
            raise document.error(f"expected a mapping with `kind: {KIND}`")
        if document["kind"].is_null:
            slip = next((key for key in document.fields() if did_you_mean(key, ["kind"])), None)
            if slip not in (None, "kind"):
                raise document[slip].error('unknown field; did you mean "kind"?')
            if found:
                raise document.error('this document has no kind; is the "---" before it stray?')
            raise document["kind"].error(f'is required, and must be "{KIND}"')
    if found:
        return found[0]
    kind = documents[0]["kind"]
    if kind.plain() == "ConfigMap":
        raise documents[0]["data"].error(f"no entry holds a {KIND}")
    if kind.plain() == "Policy":
        raise kind.error(f"Kubernetes no longer reads Policy files; write a {KIND}")
    raise kind.error(f'must be "{KIND}", got {quote(str(kind.plain()))}')


def _without_configz_wrapper(document: Value) -> Value:
    return document["componentconfig"] if [*document.fields()] == ["componentconfig"] else document


def _configurations_in(document: Value) -> Iterator[Value]:
    match document["kind"].plain():
        case "KubeSchedulerConfiguration":
            yield document
        case "List" | "ConfigMapList":
            for item in document["items"].elements():
                yield from _configurations_in(item)
        case "ConfigMap":
            for entry in document["data"].fields().values():
                if entry.type is str and _STATES_KIND.search(entry.plain()):
                    yield _find_configuration(entry.embedded_documents(), entry.file)


def _upgrade(root: Value, warnings: list[str]) -> Value:
    """The configuration as v1, which every version's remaining fields fit."""
    version = root["apiVersion"]
    if version.plain() == API_VERSION:
        return root
    if version.is_null:
        raise version.error(f'is required, and must be "{API_VERSION}"')
    if version.plain() not in OLD_API_VERSIONS:
        raise version.error(f'must be "{API_VERSION}", got {quote(str(version.plain()))}')
    warnings.append(
        version.location.describe(
            f"kube-scheduler no longer reads {version.plain()}; it is read as {API_VERSION}, "
            "with that version's default plugins and weights"
        )
    )
    warnings += [
        root[key].location.describe(f"has no effect; {ConfigFile.FIELD_HINTS[key]}")
        for key in _OLD_ADDRESS_FIELDS
        if not root[key].is_null
    ]
    return root.without(*_OLD_ADDRESS_FIELDS)


def _clashes_with_default_scheduler(file: ConfigFile, root: Value) -> Iterator[str]:
    for index, profile in enumerate(file.profiles):
        if profile.scheduler_name == "default-scheduler":
            yield root["profiles"][index]["schedulerName"].location.describe(
                "this profile takes every pod that names no scheduler; if kube-scheduler runs "
                "too, the two will race for those pods and may overfill nodes"
            )
    election = file.leader_election
    is_its_lease = election.resource_name == "kube-scheduler"
    if (
        election.leader_elect
        and is_its_lease
        and election.resource_namespace in ("", "kube-system")
    ):
        yield root.at("leaderElection.resourceName").location.describe(
            "in kube-system this is kube-scheduler's own Lease; only one of the two will "
            "schedule at a time, and the other's pods will wait"
        )


def _missing_files(file: ConfigFile, root: Value) -> Iterator[MissingFile]:
    kubeconfig = file.client_connection.kubeconfig
    if kubeconfig and not os.path.exists(kubeconfig):
        location = root.at("clientConnection.kubeconfig").location
        yield MissingFile(kubeconfig, location, is_kubeconfig=True)
    for index, extender in enumerate(file.extenders):
        if tls := extender.tls_config:
            for key, path, data in (
                ("certFile", tls.cert_file, tls.cert_data),
                ("keyFile", tls.key_file, tls.key_data),
                ("caFile", tls.ca_file, tls.ca_data),
            ):
                if path and not data and not os.path.exists(path):
                    yield MissingFile(path, root["extenders"][index]["tlsConfig"][key].location)
