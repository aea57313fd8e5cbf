"""Writes the phase of Volcano's PodGroups, which its Job controller waits for."""

from pyscheduler.framework import Gang, GangOutcome, Handle


class VolcanoPhases:
    def __init__(self, handle: Handle) -> None:
        pass

    def report(self, gang: Gang, outcome: GangOutcome) -> None:
        pass
