"""What a run exercised, going by kube-scheduler's answers, so that an empty run shows."""

import re
from collections import Counter
from dataclasses import dataclass, field, fields

from tests.parity.scenario import claim_names

_KINDS = [
    "decisions",
    "placed",
    "scored",
    "unschedulable",
    "preemptions",
    "with volumes",
    "with volumes chosen",
    "with device claims",
    "with devices given",
]


@dataclass
class Tally:
    kinds: Counter = field(default_factory=lambda: Counter(dict.fromkeys(_KINDS, 0)))
    features: Counter = field(default_factory=Counter)
    scorers: Counter = field(default_factory=Counter)
    reasons: Counter = field(default_factory=Counter)
    gated: Counter = field(default_factory=Counter)
    """By a feature behind a gate, and "placed" or "refused"."""
    changes: Counter = field(default_factory=Counter)
    """The decisions that differed, by the change upstream that accounts for it."""

    def add(self, offer, outcome):
        facts = [
            True,
            outcome.node,
            outcome.scores,
            not outcome.node,
            outcome.victims,
            list(claim_names(offer.pod)),
            outcome.volumes,
            offer.pod["spec"].get("resourceClaims"),
            offer.pod["spec"].get("resourceClaims") and outcome.node,
        ]
        self.kinds.update(kind for kind, fact in zip(_KINDS, facts, strict=True) if fact)
        self.features.update(offer.features)
        self.scorers.update(
            plugin for plugin, scores in outcome.scores.items() if len(set(scores.values())) > 1
        )
        self.reasons.update(_reasons(outcome.message))

    def merge(self, other):
        for each in fields(self):
            getattr(self, each.name).update(getattr(other, each.name))

    def missing(self):
        """The kinds of decision that never came up."""
        unused = [f"{verb} by {name}" for (name, verb), count in self.gated.items() if not count]
        return [kind for kind, count in self.kinds.items() if not count] + unused

    def __str__(self):
        sections = {
            "Decisions by feature of the pod, its profile or its cluster": self.features,
            "Decisions in which a plugin's scores told nodes apart": self.scorers,
            "Decisions by reason in the FailedScheduling message": self.reasons,
            "Decisions in which a gated feature placed the pod, or kept it from a node": {
                f"{name}: {verb}": count for (name, verb), count in self.gated.items()
            },
            "Decisions that differed, by what changed after 1.34": self.changes,
        }
        lines = []
        for title, counts in sections.items():
            if counts:
                lines += [title, *(f"{n:8}  {name}" for name, n in sorted(counts.items())), ""]
        return "\n".join([*lines, ", ".join(f"{n} {kind}" for kind, n in self.kinds.items())])


def _reasons(message):
    general = re.sub(r'"[^"]*"', '"…"', message)
    general = re.sub(r"0/\d+ nodes are available: |preemption: ", "", general)
    return {re.sub(r"^\d+ ", "", each) for each in re.split(r"[.,](?: |$)", general) if each}
