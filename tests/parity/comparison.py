"""Where two outcomes differ, beyond what docs/compatibility.md allows."""

import re
from collections import Counter

from tests.support.inventory import allocation_of

_TIMED_OUT = "timed out trying to allocate devices"


def differences(theirs, ours):
    """One line for each. `theirs` is kube-scheduler's outcome."""
    pairs = {
        "feasible nodes": (sorted(theirs.feasible), sorted(ours.feasible)),
        "message": (_expected_message(theirs.message), ours.message),
        "victims": (sorted(theirs.victims), sorted(ours.victims)),
        "nominations": (theirs.nominations, ours.nominations),
        "volumes": (theirs.volumes, ours.volumes),
    }
    if not (theirs.node or ours.node):
        pairs["claims, and those allocated"] = (_claim_counts(theirs), _claim_counts(ours))
    elif theirs.node in ours.feasible and not ours.pod["spec"].get("nodeName"):
        pairs["nominated node while the binding waits"] = (theirs.announced, ours.announced)
    if theirs.feasible == ours.feasible:
        for plugin in sorted(theirs.scores.keys() | ours.scores.keys()):
            pairs[f"{plugin} scores"] = (_scores(theirs, plugin), _scores(ours, plugin))
        if ours.node and ours.node not in (best := _best_nodes(theirs)):
            pairs["chosen node"] = (best, ours.node)
    return [
        f"{what}:\n    kube-scheduler: {expected}\n    pyscheduler:    {actual}"
        for what, (expected, actual) in pairs.items()
        if expected != actual
    ]


def _claim_counts(outcome):
    """Which claim kube-scheduler gives up is left to chance."""
    return len(outcome.claims), sum(bool(allocation_of(each)) for each in outcome.claims)


def _scores(outcome, plugin):
    """A plugin that skipped the pod adds nothing to any node."""
    return {node: outcome.scores.get(plugin, {}).get(node, 0) for node in sorted(outcome.feasible)}


def _best_nodes(outcome):
    totals = Counter(dict.fromkeys(outcome.feasible, 0))
    for scores in outcome.scores.values():
        totals.update(scores)
    return sorted(node for node, total in totals.items() if total == max(totals.values()))


def _expected_message(message):
    """Without the two remarks of DynamicResources that say nothing about the pod."""
    if _TIMED_OUT in message:
        message = re.sub(r"(?<=available: )\d.*?(?=\. |\.$)", _with_searches_finished, message)
    message = re.sub(r" no new claims to deallocate,?", "", message)
    return re.sub(r"(?<=\.) not found$", "", message)


def _with_searches_finished(reasons):
    """kube-scheduler may run out of time on a claim that counts alone rule out.

    Those nodes must still be refused, for the reason that it did not reach.
    """
    counts = Counter()
    for entry in re.split(r", (?=\d+ )", reasons[0]):
        count, reason = entry.split(" ", 1)
        counts["cannot allocate all claims" if reason == _TIMED_OUT else reason] += int(count)
    return ", ".join(sorted(f"{count} {reason}" for reason, count in counts.items()))
