"""The overlays that mount a plugin from a ConfigMap."""

from e2e.scheduler import NAMESPACE

PROFILES = ["pyscheduler", "pyscheduler-binpack"]


def choosy_pods(sandbox, profiles):
    """One for each profile, which asks for a label that no node has."""
    for profile in profiles:
        annotations = {"require-node-label": "no-such-label"}
        sandbox.pod(profile, annotations=annotations, schedulerName=profile)
    for profile in profiles:
        sandbox.refused(profile, "lacked the required label")


def restarts(scheduler):
    pods = scheduler.pods().items()
    return {name: pod["status"]["containerStatuses"][0]["restartCount"] for name, pod in pods}


def test_an_edit_to_the_config_map_takes_effect_with_no_restart(
    cluster, installer, scheduler, sandboxes
):
    with installer.in_place_of_deploy("with-plugin"), sandboxes() as sandbox:
        choosy_pods(sandbox, PROFILES)
        before = restarts(scheduler)
        source = cluster.get("ConfigMap", "pyscheduler-plugins", NAMESPACE)["data"]
        edited = source["require_label.py"].replace('"require-node-label"', '"other"')

        patch = {"data": {"require_label.py": edited}}
        cluster.patch("ConfigMap", "pyscheduler-plugins", patch, NAMESPACE)

        for profile in PROFILES:
            # A kubelet refreshes a mount within two minutes.
            sandbox.running(profile, patience=240)
        assert restarts(scheduler) == before


def test_the_batch_install_keeps_its_profiles_beside_a_plugin(installer, sandboxes):
    with installer.in_place_of_deploy("batch-with-plugin"), sandboxes() as sandbox:
        choosy_pods(sandbox, [*PROFILES, "pyscheduler-batch"])
