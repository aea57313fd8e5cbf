"""Whether a Job can afford to lose a pod. Unless it says otherwise, an eviction is a failure."""

from pyscheduler.framework import ApiObject, Fields, Pod, Resource

_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"


class _Pattern(Fields):
    type: str = ""
    status: str = "True"


class _Rule(Fields):
    action: str = ""
    on_pod_conditions: tuple[_Pattern, ...] | None = None


class _FailurePolicy(Fields):
    rules: tuple[_Rule, ...] = ()


class _Spec(Fields):
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: _FailurePolicy = _FailurePolicy()


class _Status(Fields):
    failed: int = 0


class Job(ApiObject):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def survives(self, pod: Pod, evictions: int) -> bool:
        """That many of its pods, of which this is one."""
        spec, disrupted = self.spec, _Pattern(type="DisruptionTarget")
        rules = (
            r for r in spec.pod_failure_policy.rules if disrupted in (r.on_pod_conditions or ())
        )
        action = next((rule.action for rule in rules), "Count")
        if action != "Count":
            return action == "Ignore"
        limit = spec.backoff_limit
        if spec.backoff_limit_per_index is not None:
            failures = pod.annotations.get(_INDEX_FAILURES, "0")
            if not failures.isdecimal() or float(failures) >= spec.backoff_limit_per_index:
                return False
        elif limit is None:
            limit = 6
        return limit is None or self.status.failed + evictions <= limit


JOBS = Resource("batch/v1", "Job", "jobs", Job.from_json)
