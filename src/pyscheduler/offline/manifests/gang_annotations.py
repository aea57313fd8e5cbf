"""The annotations that ask for a gang or a topology, and notes on those that cannot work."""

from collections import defaultdict
from collections.abc import Iterable

from pyscheduler.config import Configuration, Profile
from pyscheduler.offline.manifests.skipped import note
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.operators import VOLCANO_JOB, is_operated, kind_of
from pyscheduler.offline.world.pods import controller_of
from pyscheduler.offline.world.templates import pod_templates
from pyscheduler.offline.world.workloads import Owner, as_owner, is_workload, named_owners
from pyscheduler.plugins.coscheduling.minimum import GANG_SIZE
from pyscheduler.plugins.coscheduling.topology import PREFERRED, REQUIRED

_MISPLACED = "The annotation {} has no effect on these, since it belongs on their pod template"
_ONE_AT_A_TIME = (
    "In a cluster these make one pod at a time, so their gang would never start; "
    "set podManagementPolicy: Parallel"
)


def asks_of(manifest: Manifest) -> list[str]:
    """Which of the annotations an object or a template has."""
    annotations = manifest.get("metadata", {}).get("annotations", ())
    return [key for key in (GANG_SIZE, REQUIRED, PREFERRED) if key in annotations]


def profile_of(configuration: Configuration, pod: Manifest) -> Profile:
    """Of a pod or a template. Offline, one that names no profile gets the first."""
    name, profiles = pod["spec"].get("schedulerName") or "default-scheduler", configuration.profiles
    return next((each for each in profiles if each.scheduler_name == name), profiles[0])


def infers_gangs(configuration: Configuration, pod: Manifest) -> bool:
    profile = profile_of(configuration, pod)
    return any(getattr(args, "infer_gangs", False) for args in profile.args.values())


def mistake_notes(manifests: Iterable[Manifest], configuration: Configuration) -> list[str]:
    owners = defaultdict[str, list[Owner]](list)
    for each in manifests:
        if is_workload(each) and not controller_of(each):  # whose annotations it may have copied
            remarks = [_MISPLACED.format(key) for key in _unread(each, configuration)]
            for remark in [*remarks, _ONE_AT_A_TIME] if _never_starts(each) else remarks:
                owners[remark].append(as_owner(each))
    return [line for remark in owners for line in note(remark, named_owners(owners[remark]))]


def _unread(workload: Manifest, configuration: Configuration) -> list[str]:
    if not (own := asks_of(workload)):
        return []
    templates = [template for _, template in pod_templates(workload)]
    read = {key for template in templates for key in asks_of(template)}
    is_job = is_operated(workload) or workload["kind"] == "Job"
    is_inferred = is_job and any(infers_gangs(configuration, each) for each in templates)
    # A topology is also read from an inferred gang's owner, and from a Volcano Job's PodGroup.
    if is_inferred or kind_of(workload) == VOLCANO_JOB:
        read |= {REQUIRED, PREFERRED}
    return [key for key in own if key not in read]


def _never_starts(workload: Manifest) -> bool:
    spec = workload.get("spec", {})
    if workload["kind"] != "StatefulSet" or spec.get("podManagementPolicy") == "Parallel":
        return False
    annotations: dict[str, str] = spec["template"].get("metadata", {}).get("annotations", {})
    return annotations.get(GANG_SIZE, "1") != "1"
