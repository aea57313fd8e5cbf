"""The scheduling queue: its three tiers, and the events and hints that move pods between them."""

from pyscheduler.queue.event import Event
from pyscheduler.queue.queued_pod import Gate, QueuedPod, Tier, Waker
from pyscheduler.queue.scheduling_queue import SchedulingQueue, Timing

__all__ = ["Event", "Gate", "QueuedPod", "SchedulingQueue", "Tier", "Timing", "Waker"]
