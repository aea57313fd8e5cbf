"""Stands in for the ResourceClaim controller, and for drivers."""

from collections.abc import Iterator
from itertools import count

import msgspec

from pyscheduler.offline.world.memory_cluster import Manifest, MemoryCluster
from pyscheduler.offline.world.pods import Key, controller_of, from_template, key_of, owned_by
from pyscheduler.plugins.dynamic_resources import conditions
from pyscheduler.plugins.dynamic_resources.objects import ResourceClaim

_CLAIM = "ResourceClaim"


class DeviceClaims:
    def __init__(self, cluster: MemoryCluster) -> None:
        self._cluster = cluster

    def generate(self, pod_key: Key) -> None:
        """Make the claims that the pod lacks from its templates. One that is missing makes none."""
        namespace, pod_name = pod_key
        pod = self._cluster.find("Pod", namespace, pod_name)
        if pod is None:
            return
        known = pod.get("status", {}).get("resourceClaimStatuses") or []
        made = []
        for entry in pod["spec"].get("resourceClaims") or ():
            source = entry.get("resourceClaimTemplateName") or ""
            template = self._cluster.find("ResourceClaimTemplate", namespace, source)
            if template and all(each["name"] != entry["name"] for each in known):
                names = (f"{pod_name}-{entry['name']}{f'-{n}' if n else ''}" for n in count())
                name = next(n for n in names if not self._cluster.find(_CLAIM, namespace, n))
                claim = from_template(
                    template["apiVersion"], _CLAIM, template.get("spec", {}), namespace, name
                )
                claim["metadata"]["ownerReferences"] = owned_by(pod)
                self._cluster.put(claim)
                made.append({"name": entry["name"], "resourceClaimName": name})
        if made:
            self._cluster.merge(pod, {"status": {"resourceClaimStatuses": [*known, *made]}})

    def attach(self, claim_key: Key) -> None:
        """Report that the claim's devices meet their binding conditions."""
        claim = self._cluster.find(_CLAIM, *claim_key)
        if claim and awaits_driver(claim):
            devices = [
                {key: each[key] for key in ("driver", "pool", "device", "shareID") if key in each}
                | {"conditions": [{"type": name, "status": "True"} for name in names]}
                for each in claim["status"]["allocation"]["devices"]["results"]
                if (names := each.get("bindingConditions"))
            ]
            self._cluster.merge(claim, {"status": {"devices": devices}})

    def release(self, pod: Manifest) -> None:
        """For a pod that is gone. A claim's devices are freed with its last user."""
        uid = pod["metadata"].get("uid")
        for claim in list(self.claims_of(pod)) if uid else ():
            consumers = claim.get("status", {}).get("reservedFor") or []
            others = [each for each in consumers if each["uid"] != uid]
            if controller_of(claim).get("uid") == uid and not others:
                self._cluster.remove(_CLAIM, *key_of(claim))
            elif others != consumers:
                status = {"reservedFor": others} if others else None
                self._cluster.merge(claim, {"status": status})

    def claims_of(self, pod: Manifest) -> Iterator[Manifest]:
        status = pod.get("status", {})
        entries = [
            *(pod["spec"].get("resourceClaims") or ()),
            *(status.get("resourceClaimStatuses") or ()),
            status.get("extendedResourceClaimStatus") or {},
        ]
        for name in {each.get("resourceClaimName"): None for each in entries}:
            if name and (claim := self._cluster.find(_CLAIM, key_of(pod)[0], name)):
                yield claim


def awaits_driver(claim: Manifest) -> bool:
    """Whether it has binding conditions that are neither met nor failed."""
    decoded = msgspec.convert(claim, ResourceClaim)
    return not (conditions.are_met(decoded) or conditions.failure(decoded))
