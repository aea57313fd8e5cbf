"""Keeps the queues' past use from changing in a simulation."""

from dataclasses import replace

import msgspec

from pyscheduler.config import Configuration, Profile
from pyscheduler.framework import Duration
from pyscheduler.plugins.fair_share import FairShare

_FOR_EVER = Duration(1e30)


def with_past_use_fixed(configuration: Configuration) -> Configuration:
    """Past use stays as the Queues' status has it, or teams would take turns for ever."""
    return configuration.with_each_profile(_for_ever)


def _for_ever(profile: Profile) -> Profile:
    own = profile.args.get(FairShare.name)
    if not (isinstance(own, FairShare.Args) and own.usage_half_life):
        return profile
    fixed = msgspec.structs.replace(own, usage_half_life=_FOR_EVER)
    return replace(profile, args={**profile.args, FairShare.name: fixed})
