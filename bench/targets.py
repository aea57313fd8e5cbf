"""What pyscheduler must achieve on each workload at full size."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limit:
    ratio: str
    bound: float
    sign: str

    def holds(self, value: float) -> bool:
        return {"≥": value >= self.bound, ">": value > self.bound, "≤": value <= self.bound}[
            self.sign
        ]


def _speed_and_cpu(speed: float, cpu: float) -> list[Limit]:
    return [Limit("speed", speed, "≥"), Limit("cpu", cpu, "≤")]


TARGETS = {
    "plain": _speed_and_cpu(1.8, 0.33),
    "zone-spread": _speed_and_cpu(3, 0.15),
    "preferred-affinity": _speed_and_cpu(3, 0.15),
    "anti-affinity": _speed_and_cpu(5, 0.10),
    "mixed": _speed_and_cpu(3.5, 0.15),
    "preemption": _speed_and_cpu(1.5, 0.25),
    "crowded": [*_speed_and_cpu(2, 0.33), Limit("memory", 0.5, "≤")],
    "python-filter": [Limit("speed", 1, ">")],
    "gangs": [Limit("without-gangs", 1.5, "≤")],
    "racks": [Limit("without-gangs", 1.3, "≤")],
    "queues": [Limit("without-queues", 1.3, "≤")],
    "devices": [Limit("speed", 1, ">")],
    "shares": [Limit("speed", 1, ">")],
}
PARKED = Limit("throughput", 0.9, "≥")


def ratios(result: dict) -> dict[str, float]:
    return result["contenders"].get("pyscheduler", {}).get("ratios", {})


def verdict(name: str, result: dict) -> str:
    """Whether the limits are met, or why the row cannot be judged."""
    if result["failed"]:
        return "run failed"
    if result["scale"] != 1:
        return "not full size"
    found = ratios(result)
    if any(limit.ratio in found and not limit.holds(found[limit.ratio]) for limit in TARGETS[name]):
        return "NO"
    return "yes" if all(limit.ratio in found for limit in TARGETS[name]) else "not compared"
