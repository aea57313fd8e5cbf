"""What stands in for the scheduler's configuration when the user gives none."""

from collections.abc import Iterable

from pyscheduler.framework import Pod
from pyscheduler.loader import Registry
from pyscheduler.offline.manifests.queue_labels import charged_queue
from pyscheduler.offline.world.kinds import scheduled_condition
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.setup import Setup
from pyscheduler.offline.world.shipped import SHIPPED_PROFILE, like_the_shipped_profile
from pyscheduler.plugins.fair_share.wording import place_in


def assumed_profiles(objects: Iterable[Manifest]) -> list[str]:
    """The shipped one, and any that has charged a pod to a queue or told one its place.

    A label proves nothing, since a pod of any scheduler may have one.
    """
    names = {SHIPPED_PROFILE}
    for manifest in (each for each in objects if each["kind"] == "Pod"):
        pod = Pod.from_dict(manifest)
        if charged_queue(pod) or place_in(scheduled_condition(manifest).get("message", "")):
            names.add(pod.spec.scheduler_name)
    return sorted(names)


def assumption_note(profiles: Iterable[str]) -> str:
    return (
        f"With no --config, only these profiles are taken to have FairShare: {', '.join(profiles)}."
    )


def assumed_setup(registry: Registry, objects: Iterable[Manifest] = ()) -> Setup:
    return like_the_shipped_profile(
        registry, assumed_profiles(objects), "the assumed configuration"
    )
