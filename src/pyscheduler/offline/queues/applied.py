"""What files would leave in a cluster that has its controllers, but no scheduler."""

from contextlib import closing

from pyscheduler.offline.manifests.inputs import Inputs
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.defaults import PodDefaults
from pyscheduler.offline.world.memory_cluster import Manifest, MemoryCluster
from pyscheduler.offline.world.pods import Pods, key_of
from pyscheduler.offline.world.virtual_time import VirtualTimeLoop
from pyscheduler.offline.world.workloads import Workloads, is_workload


def as_applied(inputs: Inputs) -> list[Manifest]:
    """A new workload gets its pods. One that comes from a cluster has only those that came too."""
    stored: list[Manifest] = []
    with closing(VirtualTimeLoop()) as clock:
        cluster = MemoryCluster(clock)
        cluster.listeners.append(lambda _, new: stored.extend(filter(None, [new])))
        pods, new_workloads = Pods(cluster, PodDefaults(inputs.objects), profiles=()), []
        for each in inputs.objects:
            put = cluster.put(each)
            if is_workload(each) and not kinds.uid_of(each):
                new_workloads.append(put)
        for pod in inputs.pods:
            (pods.restore if kinds.uid_of(pod) else pods.create)(pod)
        Workloads(cluster, pods).expand(new_workloads)
    return [*map(_with_a_uid, inputs.leaving), *stored]


def _with_a_uid(pod: Manifest) -> Manifest:
    """The one that a copy would give it may be that of another object here."""
    uid = kinds.uid_of(pod) or f"leaving-{'/'.join(key_of(pod))}"
    return pod | {"metadata": pod["metadata"] | {"uid": uid}}
