"""HTTP extenders: the protocol and its rules. The sockets are behind `ExtenderTransport`."""

from pyscheduler.engine.extenders.chain import Extenders
from pyscheduler.engine.extenders.monitor import Monitor

__all__ = ["Extenders", "Monitor"]
