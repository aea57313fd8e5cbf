"""Binding conditions: what a driver must report of a device before its pod may be bound."""

import json
from collections.abc import Iterator

from pyscheduler.plugins.dynamic_resources.objects import Condition, ResourceClaim, Result


def failure(claim: ResourceClaim) -> str | None:
    for result, reported in _true_conditions(claim):
        for condition in filter(None, map(reported.get, result.binding_failure_conditions)):
            message = json.dumps(condition.message, ensure_ascii=False)
            details = f"claim={claim.name}, reason={condition.reason}, message={message}"
            return f"device binding failed: {details}"
    return None


def are_met(claim: ResourceClaim) -> bool:
    return all(
        reported.keys() >= set(result.binding_conditions)
        for result, reported in _true_conditions(claim)
    )


def awaited_drivers(claim: ResourceClaim) -> set[str]:
    """Those of its devices that have binding conditions."""
    return {result.driver for result, _ in _true_conditions(claim)}


def _true_conditions(claim: ResourceClaim) -> Iterator[tuple[Result, dict[str, Condition]]]:
    """By type, for each device that has binding conditions."""
    allocation = claim.status.allocation
    for result in allocation.devices.results if allocation else ():
        if result.binding_conditions:
            conditions = (
                condition
                for status in claim.status.devices
                if (status.driver, status.pool, status.device) == result.device_id
                and status.share_id in ("", result.share_id)
                for condition in status.conditions or ()
            )
            yield result, {each.type: each for each in conditions if each.status == "True"}
