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
        return [kind for kind, count in self.kinds.items() if not count]

    def __str__(self):
        sections = {
            "Decisions by feature of the pod, its profile or its cluster": self.features,
            "Decisions in which a plugin's scores told nodes apart": self.scorers,
            "Decisions by reason in the FailedScheduling message": self.reasons,
        }
        lines = []
        for title, counts in sections.items():
            lines += [title, *(f"{n:8}  {name}" for name, n in sorted(counts.items())), ""]
        return "\n".join([*lines, ", ".join(f"{n} {kind}" for kind, n in self.kinds.items())])


def _reasons(message):
    general = re.sub(r'"[^"]*"', '"…"', message)
    general = re.sub(r"0/\d+ nodes are available: |preemption: ", "", general)
    return {re.sub(r"^\d+ ", "", each) for each in re.split(r"[.,](?: |$)", general) if each}
