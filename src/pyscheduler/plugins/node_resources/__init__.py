"""The plugins that compare requests with what nodes can allocate."""

from pyscheduler.plugins.node_resources.balanced_allocation import NodeResourcesBalancedAllocation
from pyscheduler.plugins.node_resources.fit import NodeResourcesFit

__all__ = ["NodeResourcesBalancedAllocation", "NodeResourcesFit"]
