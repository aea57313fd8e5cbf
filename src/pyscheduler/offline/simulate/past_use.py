"""Keeps the queues' past use from changing in a simulation."""

from dataclasses import replace

import msgspec

from pyscheduler.config import Configuration
from pyscheduler.framework import Duration
from pyscheduler.plugins.fair_share import FairShare

_FOR_EVER = Duration(1e30)


def with_past_use_fixed(configuration: Configuration) -> Configuration:
    """Past use stays as the Queues' status has it, or teams would take turns for ever."""
    profiles = []
    for profile in configuration.profiles:
        args = dict(profile.args)
        if isinstance(own := args.get(FairShare.name), FairShare.Args) and own.usage_half_life:
            args[FairShare.name] = msgspec.structs.replace(own, usage_half_life=_FOR_EVER)
        profiles.append(replace(profile, args=args))
    return replace(configuration, profiles=tuple(profiles))
