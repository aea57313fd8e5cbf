"""Writes a scenario's objects to a real API server, and remembers them as it stored them."""

import copy
from concurrent.futures import ThreadPoolExecutor

from pyscheduler.testing.waiting import wait_for
from tests.parity.generators.vocabulary import foundations
from tests.parity.scenario import identity, is_terminating

# Each may refer to the UID of an object of an earlier stage. Other kinds come first.
_STAGES = {"Pod": 1, "PersistentVolumeClaim": 2, "ResourceClaim": 2, "PersistentVolume": 3}
_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}


class StoredObjects:
    """`listener(identity, manifest or None)` hears of every change made or noticed here."""

    def __init__(self, client):
        self._client = client
        self._objects = {}
        self._kinds = set()
        self._authored_specs = {}
        self.listener = None
        self.foundations = [
            client.find(each["kind"], each["metadata"]["name"]) or client.create(each)
            for each in foundations()
        ]

    def __iter__(self):
        return iter(self._objects.values())

    def __contains__(self, manifest):
        return identity(manifest) in self._objects

    def of_kind(self, kind):
        return [each for each in self if each["kind"] == kind]

    def load(self, manifests):
        with ThreadPoolExecutor(8) as threads:
            for stage in range(max(_STAGES.values()) + 1):
                batch = [each for each in manifests if _STAGES.get(each["kind"], 0) == stage]
                for stored in list(threads.map(self._create_whole, batch)):
                    self._note(stored)
        wait_for(self._watch_caches_are_current)

    def clear(self):
        self.listener = None
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(self.delete, list(self)))
        self._authored_specs.clear()

    def create(self, manifest):
        return self._note(self._create_whole(manifest))

    def patch(self, manifest, patch, subresource=""):
        kind, namespace, name = identity(manifest)
        return self._note(self._client.patch(kind, name, patch, namespace, subresource=subresource))

    def refresh(self, manifest):
        kind, namespace, name = identity(manifest)
        stored = self._client.find(kind, name, namespace)
        return self._note(stored) if stored else self._forget(manifest)

    def delete(self, manifest):
        kind, namespace, name = identity(manifest)
        if manifest["metadata"].get("finalizers"):
            self._client.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
        if not (manifest["metadata"].get("finalizers") and is_terminating(manifest)):
            self._client.delete(kind, name, namespace)
        self._forget(manifest)

    def as_manifest(self, stored):
        """What `load` needs to make this object again."""
        kept = ("name", "namespace", "labels", "annotations", "ownerReferences", "finalizers")
        metadata = stored["metadata"]
        manifest = stored | {
            "metadata": {k: v for k, v in metadata.items() if k in (*kept, "deletionTimestamp")}
        }
        if stored["kind"] == "Pod":
            # The stored spec is not accepted again once matchLabelKeys have been merged into it.
            changing = ("nodeName", "schedulingGates")
            authored = self._authored_specs[identity(stored)]
            manifest["spec"] = {k: v for k, v in authored.items() if k not in changing} | {
                k: v for k, v in stored["spec"].items() if k in changing
            }
        return manifest

    def _note(self, stored):
        stored["metadata"].pop("managedFields", None)
        known = self._objects.get(identity(stored))
        self._objects[identity(stored)] = stored
        self._kinds.add(stored["kind"])
        if self.listener and stored != known:
            self.listener(identity(stored), stored)
        return stored

    def _forget(self, manifest):
        del self._objects[identity(manifest)]
        if self.listener:
            self.listener(identity(manifest), None)

    def _create_whole(self, manifest):
        kind, namespace, name = identity(manifest)
        if kind == "Pod":
            self._authored_specs[identity(manifest)] = manifest["spec"]
        body = copy.deepcopy(manifest)
        body["metadata"].pop("deletionTimestamp", None)
        for owner in body["metadata"].get("ownerReferences", ()):
            owner["uid"] = self._uid(owner["kind"], namespace, owner["name"])
        if claim := body.get("spec", {}).get("claimRef"):
            claim["uid"] = self._uid(claim["kind"], claim["namespace"], claim["name"])
        stored = self._client.create(body)
        if manifest.get("status") and kind != "Node":
            patch = {"status": manifest["status"]}
            stored = self._client.patch(kind, name, patch, namespace, subresource="status")
        if is_terminating(manifest):
            stored = self._client.delete(kind, name, namespace, grace_seconds=None)
        return stored

    def _uid(self, *target):
        return self._objects[target]["metadata"]["uid"] if target in self._objects else "gone"

    def _watch_caches_are_current(self):
        """An informer's first list comes from the API server's cache of that kind, which lags."""
        for kind in self._kinds:
            path = f"{self._client.path(kind, None, None)}?resourceVersion=0"
            items = self._client.request("GET", path, headers=_METADATA_ONLY).json()["items"]
            ours = [each for each in items or () if each["metadata"]["name"] != "kubernetes"]
            if _versions(ours) != _versions(self.of_kind(kind)):
                return False
        return True


def _versions(manifests):
    return {each["metadata"]["uid"]: each["metadata"]["resourceVersion"] for each in manifests}
