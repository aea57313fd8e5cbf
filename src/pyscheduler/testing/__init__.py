"""The public testing kit: builders, a scheduler in memory, and a real local control plane."""

from pyscheduler.offline.world.extenders import OfflineExtenders
from pyscheduler.testing.binaries import BinariesNotFound
from pyscheduler.testing.builders import make_node, make_pod
from pyscheduler.testing.control_plane import ControlPlane
from pyscheduler.testing.in_process import InProcessScheduler
from pyscheduler.testing.waiting import wait_for

__all__ = [
    "BinariesNotFound",
    "ControlPlane",
    "InProcessScheduler",
    "OfflineExtenders",
    "make_node",
    "make_pod",
    "wait_for",
]
