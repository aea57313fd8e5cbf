"""Why one pod is pending, or why it got its node, as the real engine answers offline."""

from pyscheduler.offline.explain.explainer import explain_pod
from pyscheduler.offline.explain.report import Report

__all__ = ["Report", "explain_pod"]
