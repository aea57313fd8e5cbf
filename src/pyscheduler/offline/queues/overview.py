"""Where the queues stand. As JSON, this is the output of `queues -o json`."""

from collections.abc import Sequence

import msgspec

from pyscheduler.config.errors import did_you_mean, quote
from pyscheduler.offline.tables.queue_tree import branches
from pyscheduler.plugins.fair_share.report import QueueReport

NO_QUEUES = "There are no Queues. Until there are, the queue default is open to all, with no limit."
IN_NO_LINE = "These pods are in no line, as their queue does not exist or refuses them"


class QueuesError(Exception):
    """The question has no answer."""


class Overview(msgspec.Struct):
    queues: list[QueueReport]
    """Parents before children."""
    notes: list[str]


def subtree(queues: Sequence[QueueReport], name: str) -> list[QueueReport]:
    """That queue and those below it."""
    if name not in (known := [each.name for each in queues]):
        raise QueuesError(f"there is no queue {quote(name)}{did_you_mean(name, known)}")
    chosen: dict[str, QueueReport] = {}
    for queue, _ in branches(queues):
        if queue.name == name or queue.parent in chosen:
            chosen[queue.name] = queue
    return list(chosen.values())


def check_resource(queues: Sequence[QueueReport], resource: str) -> None:
    known = {
        name
        for each in queues
        for name in (*each.guaranteed, *each.limit, *each.share, *each.used, *each.waiting)
    }
    known |= {name for each in queues for job in each.jobs for name in (*job.used, *job.asked)}
    if resource not in known:
        choices = f"; they have: {', '.join(sorted(known))}" * bool(known)
        raise QueuesError(f"no queue names, uses or waits for {quote(resource)}{choices}")
