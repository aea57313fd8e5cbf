"""Logs each decision in as much detail as `--v` asks for."""

import numpy as np

from pyscheduler.engine.profile.algorithm import Decision
from pyscheduler.telemetry.logs import get_logger, verbose

log = get_logger()

_TOP_NODES = 3


def log_decision(decision: Decision) -> None:
    if decision.choice is None:
        return
    pod, verdicts, table = decision.pod.key, decision.choice.verdicts, decision.choice.scores
    if verbose(10):
        for plugin, positions, status in verdicts.blamed:
            for node in verdicts.nodes.subset(positions) if status.reasons else ():
                log.info(
                    "Plugin rejected node for pod",
                    pod=pod,
                    plugin=plugin,
                    node=node.name,
                    reason=status.message,
                )
    if table is not None:
        totals = table.totals()
        for position in np.argsort(-totals, kind="stable")[: None if verbose(10) else _TOP_NODES]:
            log.info(
                "Scored node for pod",
                pod=pod,
                node=table.nodes[position].name,
                total=int(totals[position]),
                scores=table.at(position),
            )
