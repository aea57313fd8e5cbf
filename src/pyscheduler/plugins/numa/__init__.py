from pyscheduler.plugins.numa.plugin import NodeResourceTopologyMatch

__all__ = ["NodeResourceTopologyMatch"]
