"""The controller: the status of PodGroups and ElasticQuotas, and pods' deletion costs."""

from pyscheduler.controller.main import Options, run

__all__ = ["Options", "run"]
