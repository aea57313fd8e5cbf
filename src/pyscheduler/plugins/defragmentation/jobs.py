"""Whether a Job can afford to lose a pod. Unless it says otherwise, an eviction is a failure."""

import math

from pyscheduler.framework import ApiObject, Fields, Pod, Resource

_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
_DEFAULT_BACKOFF_LIMIT = 6
_FIRST_BACKOFF, _LONGEST_BACKOFF = 10, 600
_EXITS_WHEN_EVICTED = {143, 137, 1}  # by SIGTERM, by SIGKILL, or by a launcher that caught one


class _Pattern(Fields):
    type: str = ""
    status: str = "True"


class _ExitCodes(Fields):
    operator: str = "In"
    values: frozenset[int] = frozenset()


class _Rule(Fields):
    action: str = ""
    on_exit_codes: _ExitCodes | None = None
    on_pod_conditions: tuple[_Pattern, ...] | None = None


class _FailurePolicy(Fields):
    rules: tuple[_Rule, ...] = ()

    def action_on_eviction(self, exit_code: int) -> str:
        for rule in self.rules:
            codes, patterns = rule.on_exit_codes, rule.on_pod_conditions or ()
            has_code = codes and (exit_code in codes.values) == (codes.operator == "In")
            if has_code or _Pattern(type="DisruptionTarget") in patterns:
                return rule.action
        return "Count"


class _Spec(Fields):
    completions: int | None = None
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: _FailurePolicy = _FailurePolicy()


class _Uncounted(Fields):
    failed: tuple[str, ...] = ()


class _Status(Fields):
    succeeded: int = 0
    failed: int = 0
    uncounted_terminated_pods: _Uncounted = _Uncounted()


class Job(ApiObject):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def objection(self, pod: Pod, evictions: int, hold_for: float) -> str | None:
        """To losing that many pods, of which this is one."""
        spec, status = self.spec, self.status
        if spec.completions is None and status.succeeded:
            return "its Job is a work queue that makes no more pods"
        failures = status.failed + len(status.uncounted_terminated_pods.failed) + evictions
        actions = set(map(spec.pod_failure_policy.action_on_eviction, _EXITS_WHEN_EVICTED))
        is_fatal = actions - {"Ignore", "Count"}
        if is_fatal or ("Count" in actions and self._is_past_a_limit(pod, failures)):
            return "one more failure could fail its Job"
        in_a_row: float = evictions if status.succeeded else failures  # a success starts it anew
        if spec.backoff_limit_per_index is not None:
            in_a_row = _failures_of_index(pod) + 1
        if min(_FIRST_BACKOFF * 2 ** min(in_a_row - 1, 16), _LONGEST_BACKOFF) >= hold_for:
            return "its Job would back off for longer than the destination is held"
        return None

    def _is_past_a_limit(self, pod: Pod, failures: int) -> bool:
        limit, per_index = self.spec.backoff_limit, self.spec.backoff_limit_per_index
        if per_index is None:
            return failures > (_DEFAULT_BACKOFF_LIMIT if limit is None else limit)
        return _failures_of_index(pod) >= per_index or (limit is not None and failures > limit)


def _failures_of_index(pod: Pod) -> float:
    stated = pod.annotations.get(_INDEX_FAILURES, "0")
    return float(stated) if stated.isdecimal() else math.inf


JOBS = Resource("batch/v1", "Job", "jobs", Job.from_json)
