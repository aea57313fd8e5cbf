"""What is raised for a file of jobs that cannot be used."""

from pyscheduler.config.errors import ConfigError


class TraceError(ConfigError):
    """Its text has one line per problem, and is safe to print."""
