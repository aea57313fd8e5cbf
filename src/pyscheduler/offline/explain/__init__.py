"""Why a pod or a gang is pending, or why it got its nodes, as the real engine answers offline."""

from pyscheduler.offline.explain.explainer import explain_pod
from pyscheduler.offline.explain.gangs import explain_workload
from pyscheduler.offline.explain.report import Report, WorkloadReport

__all__ = ["Report", "WorkloadReport", "explain_pod", "explain_workload"]
