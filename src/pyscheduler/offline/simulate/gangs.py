"""Which workloads a configuration places as gangs, and notes on those that it should but won't."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from pyscheduler.config import Configuration
from pyscheduler.framework import Pod
from pyscheduler.offline.manifests.gang_annotations import asks_of, infers_gangs, profile_of
from pyscheduler.offline.manifests.skipped import note
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.operator_kinds import OPERATED, VOLCANO_JOBS
from pyscheduler.offline.world.operators import VOLCANO_JOB
from pyscheduler.offline.world.workloads import Owner, named_owners, spec_of
from pyscheduler.plugins.coscheduling.groups import group_of
from pyscheduler.plugins.coscheduling.minimum import GANG_SIZE

_INFERRED = {each.kind for each in OPERATED if each is not VOLCANO_JOBS}
_NO_PLUGIN = (
    "These ask for a gang or a topology, but their pods were placed one by one, "
    "as their profile does not enable Coscheduling"
)
_NOT_INFERRED = (
    "The pods of these were placed one by one; Coscheduling with inferGangs places them together"
)


def is_gang(workload: Manifest, configuration: Configuration) -> bool:
    """Of a built-in workload: whether its pods are meant to come all at once."""
    template = spec_of(workload)["template"]
    is_job = workload["kind"] in ("Job", "CronJob")
    return GANG_SIZE in asks_of(template) or (is_job and infers_gangs(configuration, template))


def one_by_one_notes(
    pods: Iterable[tuple[Owner, Manifest]],
    configuration: Configuration,
    places_gangs: Mapping[str, bool],
) -> list[str]:
    """A template may stand for its pods. `places_gangs` is by profile."""
    remarks = defaultdict[str, Counter[Owner]](Counter)
    for owner, pod in pods:
        has_plugin = places_gangs[profile_of(configuration, pod).scheduler_name]
        asks = asks_of(pod)
        if not has_plugin and (asks or owner[0] == VOLCANO_JOB):
            remarks[_NO_PLUGIN][owner] += 1
        elif owner[0] in _INFERRED and not (GANG_SIZE in asks or infers_gangs(configuration, pod)):
            remarks[_NOT_INFERRED][owner] += group_of(Pod.from_dict(pod)) is None
    several = (owner for owner, pods in remarks[_NOT_INFERRED].items() if pods > 1)
    without_plugin = note(_NO_PLUGIN, named_owners(remarks[_NO_PLUGIN]))
    return without_plugin + note(_NOT_INFERRED, named_owners(several))
