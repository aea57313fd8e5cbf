"""What the status of a PodGroup and of an ElasticQuota should be, as merge patches."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from pyscheduler.controller.pods import PodFacts

Json = Mapping[str, Any]

_RESULTS = ("Finished", "Failed")


def pod_group_changes(group: Json, pods: Iterable[PodFacts], now: datetime) -> dict[str, Any]:
    status = group.get("status") or {}
    min_member = max((group.get("spec") or {}).get("minMember") or 1, 1)
    # A deleted pod ends as Failed or Succeeded, which says nothing of how its work went.
    members = [pod for pod in pods if not pod.terminating]
    phases = Counter(pod.phase for pod in members)
    wanted: dict[str, Any] = {"running": phases["Running"]}
    if result := _recorded_result(status, phases, min_member):
        wanted["phase"] = result
    else:
        wanted["succeeded"], wanted["failed"] = phases["Succeeded"], phases["Failed"]
        wanted["phase"] = _phase(members, phases, min_member)
        if len(members) >= min_member:
            if not status.get("scheduleStartTime"):
                wanted["scheduleStartTime"] = now.strftime("%Y-%m-%dT%H:%M:%SZ")
            if owners := _owners(members):
                wanted["occupiedBy"] = owners
    return _differing(wanted, status)


def _any_live(phases: Counter[str]) -> bool:
    return phases.total() > phases["Succeeded"] + phases["Failed"]


def _recorded_result(status: Json, phases: Counter[str], min_member: int) -> str | None:
    """The result outlives the pods, until there are members that the status has not counted."""
    succeeded, failed = status.get("succeeded") or 0, status.get("failed") or 0
    if _any_live(phases) or phases["Succeeded"] > succeeded or phases["Failed"] > failed:
        return None
    phase: str | None = status.get("phase")
    if phase in _RESULTS:
        return phase
    # The pods that had ended may have gone together with the last live ones.
    if succeeded >= min_member:
        return "Finished"
    return "Failed" if failed and phase != "Running" else None


def _phase(members: list[PodFacts], phases: Counter[str], min_member: int) -> str:
    if not _any_live(phases):
        if phases["Succeeded"] >= min_member:
            return "Finished"
        if phases["Failed"]:
            return "Failed"
    if phases["Running"] + phases["Succeeded"] >= min_member:
        return "Running"
    sound = [pod for pod in members if pod.phase != "Failed"]
    bound = sum(bool(pod.node_name) for pod in sound)
    if 0 < bound < min_member and any(pod.unplaceable for pod in sound):
        return "Unknown"
    return "Scheduling" if len(sound) >= min_member else "Pending"


def _owners(members: list[PodFacts]) -> str:
    names = {
        f"{pod.metadata.namespace}/{owner.name}"
        for pod in members
        for owner in pod.metadata.owner_references
    }
    return ",".join(sorted(names))


def quota_changes(quota: Json, requested: Mapping[str, int]) -> dict[str, Any]:
    spec = quota.get("spec") or {}
    used = (quota.get("status") or {}).get("used") or {}
    wanted: dict[str, str | None] = dict.fromkeys(used)  # a null removes the entry
    for name in (*(spec.get("min") or ()), *(spec.get("max") or ()), *requested):
        wanted[name] = _quantity(name, requested.get(name, 0))
    changes = _differing(wanted, used)
    return {"used": changes} if changes else {}


def _quantity(resource: str, amount: int) -> str:
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and (
        resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
    ):
        for power, suffix in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
            if amount % 2**power == 0:
                return f"{amount >> power}{suffix}"
    return str(amount)


def _differing(wanted: Json, current: Json) -> dict[str, Any]:
    return {name: value for name, value in wanted.items() if current.get(name) != value}
