"""The scheduling queue: its three tiers, and the events and hints that move pods between them."""

from pyscheduler.queue.backoff import Timing
from pyscheduler.queue.event import Event
from pyscheduler.queue.planning_budget import PlanningBudget
from pyscheduler.queue.queued_pod import Gate, QueuedGang, QueuedPod, Tier, Trigger
from pyscheduler.queue.scheduling_queue import SchedulingQueue
from pyscheduler.queue.turns import TurnPolicy

__all__ = [
    "Event",
    "Gate",
    "PlanningBudget",
    "QueuedGang",
    "QueuedPod",
    "SchedulingQueue",
    "Tier",
    "Timing",
    "Trigger",
    "TurnPolicy",
]
