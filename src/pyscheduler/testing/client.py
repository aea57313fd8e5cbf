"""A small synchronous Kubernetes client that speaks plain dicts."""

from __future__ import annotations

import builtins
import json
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import urllib3

from pyscheduler.testing.waiting import wait_for

Manifest = dict[str, Any]

_CONCURRENCY = 16
_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}


class ApiError(Exception):
    """The API server refused a request. `code` is the HTTP status."""

    def __init__(self, request: str, code: int, body: bytes) -> None:
        self.code = code
        try:
            self.message: str = json.loads(body)["message"]
        except (ValueError, KeyError, TypeError):
            self.message = body.decode(errors="replace")
        super().__init__(f"{request}: {code} {self.message}")


@dataclass(frozen=True)
class _Resource:
    prefix: str
    plural: str
    namespaced: bool


class Client:
    """Safe to share between threads.

    A `kind` is "Pod", or with its API version where two groups share it: "events.k8s.io/v1/Event".
    A namespace is ignored for kinds that have none.
    """

    def __init__(self, url: str, token: str, ca_file: Path) -> None:
        address = urllib3.util.parse_url(url)
        self._pool = urllib3.HTTPSConnectionPool(
            address.host or "",
            address.port,
            ca_certs=str(ca_file),
            maxsize=2 * _CONCURRENCY,
            retries=False,
            timeout=60,
        )
        self._authorization = {"Authorization": f"Bearer {token}"}
        self._resources: dict[str, _Resource] = {}
        self._discovering = threading.Lock()

    def close(self) -> None:
        self._pool.close()

    def create(self, manifest: Manifest) -> Manifest:
        return self._json("POST", self._path_of(manifest, None), manifest)

    def create_all(self, manifests: Iterable[Manifest]) -> builtins.list[Manifest]:
        """Create concurrently, so in no set order. The results are in the order given."""
        with ThreadPoolExecutor(_CONCURRENCY) as threads:
            return [*threads.map(self.create, manifests)]

    def get(
        self, kind: str, name: str, namespace: str = "default", *, subresource: str = ""
    ) -> Manifest:
        return self._json("GET", self.path(kind, name, namespace, subresource))

    def find(self, kind: str, name: str, namespace: str = "default") -> Manifest | None:
        """Like `get`, but None if there is no such object."""
        try:
            return self.get(kind, name, namespace)
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    def list(
        self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> builtins.list[Manifest]:
        """The objects of one namespace or of all, narrowed by label and field selectors."""
        query = urlencode({"labelSelector": labels, "fieldSelector": fields})
        return [*self._json("GET", f"{self.path(kind, None, namespace)}?{query}")["items"]]

    def replace(self, manifest: Manifest, *, subresource: str = "") -> Manifest:
        path = self._path_of(manifest, manifest["metadata"]["name"], subresource)
        return self._json("PUT", path, manifest)

    def patch(
        self,
        kind: str,
        name: str,
        patch: object,
        namespace: str = "default",
        *,
        subresource: str = "",
        strategy: str = "merge",
    ) -> Manifest:
        """`strategy` is "merge", "strategic" or "json"."""
        path = self.path(kind, name, namespace, subresource)
        return self._json("PATCH", path, patch, {"Content-Type": _PATCH_TYPES[strategy]})

    def post(
        self, kind: str, name: str, subresource: str, body: Manifest, namespace: str = "default"
    ) -> Manifest:
        """Create a subresource: a pod's binding or eviction, a ServiceAccount's token."""
        return self._json("POST", self.path(kind, name, namespace, subresource), body)

    def delete(
        self, kind: str, name: str, namespace: str = "default", *, grace_seconds: int | None = 0
    ) -> Manifest:
        """Delete at once, or with `grace_seconds=None` after the object's own grace period."""
        options = {"gracePeriodSeconds": grace_seconds, "propagationPolicy": "Background"}
        return self._json("DELETE", self.path(kind, name, namespace), options)

    def path(
        self, kind: str, name: str | None, namespace: str | None, subresource: str = ""
    ) -> str:
        resource = self._resource(kind)
        scope = ["namespaces", namespace] if resource.namespaced and namespace else []
        parts = [*scope, resource.plural, name, subresource]
        return "/".join([resource.prefix, *(quote(part, safe="") for part in parts if part)])

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        *,
        stream: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        """Any request. With `stream`, the caller reads the response and closes it."""
        response = self._pool.urlopen(
            method,
            path,
            body=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json", **self._authorization, **(headers or {})},
            preload_content=not stream,
            timeout=urllib3.Timeout(connect=10, read=None if stream else 60),
        )
        if response.status >= 400:
            raise ApiError(f"{method} {path}", response.status, response.data)
        return response

    def _json(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Manifest:
        result: Manifest = self.request(method, path, body, headers).json()
        return result

    def _path_of(self, manifest: Manifest, name: str | None, subresource: str = "") -> str:
        kind = "/".join(filter(None, [manifest.get("apiVersion"), manifest["kind"]]))
        return self.path(kind, name, manifest["metadata"].get("namespace", "default"), subresource)

    def _resource(self, kind: str) -> _Resource:
        try:
            # A new CustomResourceDefinition takes a moment to be served.
            return self._resources.get(kind) or wait_for(lambda: self._discover(kind), 3)
        except TimeoutError:
            raise LookupError(f"the API server has no kind {kind}") from None

    def _discover(self, kind: str) -> _Resource | None:
        with self._discovering:
            if kind not in self._resources:
                for root in ("/api", "/apis"):
                    for group in self._json("GET", root, headers={"Accept": _DISCOVERY})["items"]:
                        self._learn(root, group)
            return self._resources.get(kind)

    def _learn(self, root: str, group: Manifest) -> None:
        for version in group["versions"]:  # the preferred one comes first
            api_version = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
            for entry in version.get("resources", ()):
                kind = entry["responseKind"]["kind"]
                resource = _Resource(
                    f"{root}/{api_version}", entry["resource"], entry["scope"] == "Namespaced"
                )
                self._resources.setdefault(kind, resource)
                self._resources.setdefault(f"{api_version}/{kind}", resource)
