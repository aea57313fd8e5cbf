"""The oracle's claims: follows what kube-scheduler writes to them, and plays their controller."""

from pyscheduler.testing.waiting import wait_for
from tests.parity.extended import generated_for
from tests.parity.generators.vocabulary import manifest
from tests.parity.scenario import awaits_conditions, device_claims, key_of
from tests.support.inventory import allocation_of

_CLAIM = "ResourceClaim"
_REQUEST = {"name": "a", "exactly": {"deviceClassName": "none"}}
BARRIER = manifest(
    "resource.k8s.io/v1", _CLAIM, "barrier", "one", spec={"devices": {"requests": [_REQUEST]}}
)
_RESULT = {"request": "a", "driver": "example.com", "pool": "barrier", "device": "barrier"}


class OracleClaims:
    def __init__(self, stored, log):
        self._stored = stored
        self._log = log
        self._unseen = False

    def of(self, pod):
        claims = self._stored.of_kind(_CLAIM)
        return device_claims(pod, claims) + generated_for(pod, claims)

    def refresh(self, pod):
        """Returns the pod's claims as they are now."""
        before = self.of(pod)
        for claim in before:
            self._stored.refresh(claim)
        self._unseen |= self.of(pod) != before
        return self.of(pod)

    def adopt_generated(self, pod):
        def made():
            return self._stored.refresh(pod)["status"].get("extendedResourceClaimStatus")

        name, namespace = wait_for(made)["resourceClaimName"], pod["metadata"]["namespace"]
        self._stored.refresh(manifest("resource.k8s.io/v1", _CLAIM, name, namespace))
        self._unseen = True

    def keep_waiting(self, pod):
        return any(map(awaits_conditions, self.refresh(pod)))

    def release(self, claims):
        """They are not deleted, which would wake a binding that still waits for them."""
        status = dict.fromkeys(["allocation", "reservedFor", "devices"])
        for claim in filter(allocation_of, claims):
            self._stored.patch(claim, {"status": status}, "status")
            self._unseen = True

    def wait_until_seen(self):
        """Claims' events are handled in order, so one more shows that all before it have been."""
        if self._unseen:
            allocated = allocation_of(self._stored.refresh(BARRIER))
            allocation = None if allocated else {"devices": {"results": [_RESULT]}}
            self._stored.patch(BARRIER, {"status": {"allocation": allocation}}, "status")
            message = f"Observed device {'deallocation' if allocated else 'allocation'}"
            self._log.skip_to(message, claim=key_of(BARRIER))
            self._unseen = False
