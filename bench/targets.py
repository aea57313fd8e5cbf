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


FASTER = Limit("speed", 1, ">")
FIRST_BINDING = Limit("first-binding", 1, "≤")
TARGETS = {
    "plain": _speed_and_cpu(2.4, 0.20),
    "zone-spread": _speed_and_cpu(5.5, 0.08),
    "preferred-affinity": _speed_and_cpu(5.5, 0.07),
    "anti-affinity": _speed_and_cpu(9, 0.05),
    "mixed": _speed_and_cpu(6, 0.09),
    "preemption": _speed_and_cpu(2.5, 0.14),
    "crowded": [*_speed_and_cpu(4.5, 0.07), Limit("memory", 0.5, "≤"), FIRST_BINDING],
    "python-filter": [FASTER],
    "gangs": [Limit("without-gangs", 1.5, "≤")],
    "racks": [Limit("without-gangs", 1.3, "≤")],
    "queues": [Limit("without-queues", 1.3, "≤")],
    "devices": [FASTER],
    "shares": [FASTER],
    "volumes": [FASTER],
    "unschedulable": [FASTER],
    "churn": [FASTER],
    "namespace-selectors": [FASTER],
    "gated": [FASTER],
}
PARKED = Limit("cpu", 0.9, "≥")
REPLICAS = Limit("cpu", 0.4, "≤")
FAILING = ("NO", "run failed")


def ratios(result: dict) -> dict[str, float]:
    return result["contenders"].get("pyscheduler", {}).get("ratios", {})


def parked_ratios(result: dict) -> dict[str, float]:
    """What ordinary pods keep beside parked ones: 1 if those cost nothing, and otherwise less."""
    alone, beside = result["without"], result["with"]
    return {
        "cpu": alone["cpu_ms_per_pod"] / beside["cpu_ms_per_pod"],
        "throughput": beside["pods_per_second"] / alone["pods_per_second"],
    }


def verdict(limits: list[Limit], result: dict) -> str:
    """Whether the limits are met, or why the row cannot be judged."""
    if result["failed"]:
        return "run failed"
    if result["scale"] != 1:
        return "not full size"
    found = ratios(result)
    if any(limit.ratio in found and not limit.holds(found[limit.ratio]) for limit in limits):
        return "NO"
    return "yes" if all(limit.ratio in found for limit in limits) else "not compared"
