import asyncio

from pyscheduler.framework import Duration, Gang, Mask, Plugin, PluginArgs, Pod, Pods, Workload


class AnnotatedGangs(Plugin):
    """Pods annotated `example.com/gang: NAME` and `example.com/gang-size: N` start together."""

    def read_gang(self, pod: Pod) -> Gang | None:
        name = pod.annotations.get("example.com/gang")
        if name is None:
            return None
        key, size = (
            f"annotated {pod.namespace}/{name}",
            pod.annotations.get("example.com/gang-size", ""),
        )
        if not size.isdecimal():
            return Gang(key, name, 1, problem="example.com/gang-size must be a number")
        return Gang(key, name, int(size))

    def events(self) -> list:
        return []  # a member's own changes always wake its gang


class MinRuntime(Plugin):
    """No pod is evicted until it has run for a while, and so no gang that has such a member."""

    class Args(PluginArgs):
        duration: Duration = Duration(600)

    def __init__(self) -> None:
        self._retry_due: set[str] = set()

    def protected_pods(self, workload: Workload, pods: Pods) -> Mask:
        left = pods.start_time + self.args.duration - self.handle.clock.now().timestamp()
        is_young = left > 0
        # No event says that a pod has come of age. One that has not started has no start time.
        if is_young.any() and workload.pod.uid not in self._retry_due:
            self._retry_due.add(workload.pod.uid)
            self.handle.spawn(
                self._retry(workload.pod, min(left[is_young].min(), self.args.duration))
            )
        return is_young

    def events(self) -> list:
        return []

    async def _retry(self, pod: Pod, delay: float) -> None:
        await asyncio.sleep(delay)
        self._retry_due.discard(pod.uid)
        self.handle.activate([pod])
