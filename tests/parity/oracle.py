"""The real kube-scheduler, made to decide one pod at a time on a state that is known exactly.

It starts once a scenario's objects are stored. So all its informers begin with the whole truth,
and no node's count of an image's holders is stale. From then on only it changes volumes and
claims, and only pods come and go. Its handlers for pending and for placed pods each see their
events in order, so a line that one of them logs proves that it has handled all earlier events.
"""

from collections import defaultdict
from contextlib import closing
from itertools import count, islice
from uuid import uuid4

from pyscheduler.testing.builders import make_pod
from pyscheduler.testing.waiting import wait_for
from tests.parity.generators.vocabulary import timestamp
from tests.parity.klog import Log, bound_pods_tried_again
from tests.parity.oracle_claims import BARRIER, OracleClaims
from tests.parity.scenario import (
    Outcome,
    device_claims,
    identity,
    is_terminating,
    key_of,
    nominations,
    unbound_claims,
    volume_choices,
)

_VERBOSITY = "schedule_one=10,eventhandlers=4,binder=5,default_preemption=5,preemption=2"
_VERBOSITY += ",allocateddevices=6,dynamicresources=5,tracker=5"
_FAILURES = ("Unable to schedule pod; no fit; waiting", "Error scheduling pod; retrying")
_BINDING = "Updating PersistentVolume: binding to claim"
_PROVISIONING = "Updating claims objects to trigger volume provisioning"
_RESERVED = "Reserved resource in allocation result"
_BARRIER = make_pod("barrier", namespace="one", node="no-such-node")
# A pod whose claim it deallocates would be retried at once.
_NO_RETRIES = {"podInitialBackoffSeconds": 3600, "podMaxBackoffSeconds": 3600}
_ARGS = [f"--vmodule={_VERBOSITY}", "--feature-gates=SchedulerPopFromBackoffQ=false"]


class OracleRaced(Exception):
    """kube-scheduler tried a pod that it had bound, and may have deleted that pod's claim."""


class Oracle:
    def __init__(self, control_plane, stored, scenario):
        self._client = control_plane.client
        self._stored = stored
        stored.load({identity(o): o for o in [*scenario.objects, _BARRIER, BARRIER]}.values())
        starts = [pod["status"].get("startTime", "") for pod in stored.of_kind("Pod")]
        self._start_times = (t for t in map(timestamp, count(1000)) if t > max(starts))
        config = {"profiles": scenario.profiles, "clientConnection": {"qps": -1}, **_NO_RETRIES}
        self._process = control_plane.start_kube_scheduler(config, _ARGS)
        self._log = Log(self._process)
        self.claims = OracleClaims(stored, self._log)

    def wait_until_ready(self):
        self._log.skip_to("Add event for scheduled pod", pod=key_of(_BARRIER))
        # A gated pod's nomination is noticed only when the pod is updated.
        for pod in self._nominees():
            self._touch(pod)
        self._reapply_taint_rules()

    def close(self):
        self._process.kill()
        self._log.close()
        again = bound_pods_tried_again(self._process.log_path.read_bytes().splitlines())
        self._process.log_path.unlink()
        if again:
            for claim in self._stored.of_kind("ResourceClaim"):
                self._stored.refresh(claim)
            raise OracleRaced(again)

    def offer(self, pod):
        """Returns the pod as it was stored."""
        if pod in self._stored:
            return self._stored.patch(pod, {"spec": {"schedulingGates": None}})
        return self._stored.create(pod)

    def outcome(self, pod):
        """Waits until the pod's attempt has ended, and all that it set off has been written."""
        key, outcome = key_of(pod), Outcome()
        claims = unbound_claims(pod, self._stored.of_kind("PersistentVolumeClaim"))
        candidates, evicted = defaultdict(set), set()
        unwritten, generated = len(device_claims(pod, self.claims.of(pod))), False
        for message, fields in self._log.entries():
            if message == "Pod is a potential preemption victim on node":
                candidates[fields["node"]].add(fields["pod"])
            elif fields.get("preemptor") == key and "victim" in fields:
                evicted.add(fields["victim"])
            elif message == _RESERVED and fields["claim"].endswith("<extended-resources>"):
                unwritten, generated = unwritten + 1, True
            elif fields.get("pod") != key:
                continue
            elif message == "Attempting to schedule pod":
                candidates.clear()
            elif message == "Plugin scored node for pod":
                scores = outcome.scores.setdefault(fields["plugin"], {})
                scores[fields["node"]] = int(fields["score"])
                outcome.feasible.add(fields["node"])
            elif message == "reserved" and not (unwritten := unwritten - 1):
                if generated:
                    self.claims.adopt_generated(pod)
                if self.claims.keep_waiting(pod):
                    outcome.node = fields["node"]
                    break
            elif message == ("AssumePodVolumes" if claims else "Successfully bound pod to node"):
                outcome.node = fields["node"]
                outcome.volumes = self._await_volumes(key, claims) if claims else {}
                break
            elif message in _FAILURES:
                outcome.message = fields["err"]
                self._await_preemption(pod, outcome, candidates, evicted)
                break
        outcome.claims = self.claims.refresh(pod)
        if outcome.node:
            outcome.feasible.add(outcome.node)
            outcome.pod = self._stored.refresh(pod)
            outcome.announced = outcome.pod["status"].get("nominatedNodeName")
        return outcome

    def keep(self, pod, outcome, leaving):
        """Start a pod that was placed, while others leave."""
        if not outcome.pod["spec"].get("nodeName"):  # it waits for a PV controller or a driver
            _, namespace, name = identity(pod)
            binding = {"metadata": {"name": name}, "target": {"name": outcome.node}}
            self._client.post("Pod", name, "binding", binding, namespace)
        for each in leaving:
            self._stored.delete(each)
        # It starts last, so it ranks the same among victims before and after this update lands.
        self._stored.patch(pod, {"status": {"startTime": next(self._start_times)}}, "status")
        self._log.skip_to("Update event for scheduled pod", pod=key_of(pod))

    def withdraw(self, pod, outcome, leaving):
        """Delete a pod that was not placed, before anything can wake it; then let others leave."""
        self._stored.delete(pod)
        if outcome.victims or leaving:
            self._log.skip_to("Delete event for unscheduled pod", pod=key_of(pod))
            for each in leaving:
                self._stored.delete(each)
            self._touch(_BARRIER)
            self._log.skip_to("Update event for scheduled pod", pod=key_of(_BARRIER))

    def residents(self):
        pods = self._stored.of_kind("Pod")
        return [p for p in pods if p["spec"].get("nodeName") and identity(p) != identity(_BARRIER)]

    def _reapply_taint_rules(self):
        """At its start, the handler for slices may overwrite the taints that a rule has added."""
        rules, slices = map(self._stored.of_kind, ("DeviceTaintRule", "ResourceSlice"))
        if not (rules and slices):
            return
        for each in ("DeviceTaintRule add", rules), ("ResourceSlice add", slices):
            self._wait_until_logged(*each)
        updated = [*slices, slices[0]]  # the last shows that all before it have been handled
        for each in updated:
            self._touch(each)
        self._wait_until_logged("ResourceSlice update", updated)

    def _wait_until_logged(self, message, objects):
        with closing(Log(self._process)) as from_the_start:
            for _ in objects:
                from_the_start.skip_to(message)

    def _nominees(self):
        return [pod for pod in self._stored.of_kind("Pod") if nominations([pod])]

    def _touch(self, manifest):
        self._stored.patch(manifest, {"metadata": {"annotations": {"touched": uuid4().hex}}})

    def _await_volumes(self, key, claims):
        # A volume may name a claim already and yet be passed over, so only the log can say
        # which write is still to come.
        writes = (
            (message, fields["PVC"].partition("/")[2])
            for message, fields in self._log.entries()
            if message in (_BINDING, _PROVISIONING) and fields["pod"] == key
        )
        provisioned = [name for what, name in islice(writes, len(claims)) if what == _PROVISIONING]

        def written():
            volumes = [
                {"apiVersion": "v1", "kind": "PersistentVolume", **each}
                for each in self._client.list("PersistentVolume")
            ]
            choices = volume_choices([self._stored.refresh(each) for each in claims], volumes)
            annotated = all("provision" in choices.get(name, "") for name in provisioned)
            return annotated and len(choices) == len(claims) and (choices, volumes)

        choices, volumes = wait_for(written)
        for volume in volumes:
            if volume_choices(claims, [volume]) != volume_choices(claims, []):
                self._stored.refresh(volume)
        return choices

    def _await_preemption(self, pod, outcome, candidates, evicted):
        def reported():
            status = self._stored.refresh(pod)["status"]
            conditions = status.get("conditions", ())
            return any(each.get("reason") != "SchedulingGated" for each in conditions) and status

        if candidates or nominations([pod]):
            victims = candidates[wait_for(reported).get("nominatedNodeName")]
            entries = self._log.entries()
            while not victims <= evicted:
                _, fields = next(entries)
                if fields.get("preemptor") == key_of(pod) and "victim" in fields:
                    evicted.add(fields["victim"])
            for each in self.residents():
                if key_of(each) in evicted and not is_terminating(each):
                    assert is_terminating(self._stored.refresh(each))
                    outcome.victims.add(key_of(each))
            for nominee in self._nominees():
                self._stored.refresh(nominee)
        outcome.nominations = nominations(self._stored.of_kind("Pod"))
