"""The Helm chart, as a release with a name of its own beside deploy."""

import secrets

import pytest

from e2e.flow_control import assert_only_the_lease_has_priority
from e2e.scheduler import TEST_PREFIX, Deployed
from e2e.tools import DEPLOY

RELEASE = TEST_PREFIX + secrets.token_hex(3)
PLUGIN = (DEPLOY / "plugins" / "require_label.py").read_text().replace("\n", "\r\n")


@pytest.fixture(scope="module", autouse=True)
def upgrade(target, installer):
    """Installs the release, and gives a function that upgrades it with changed values."""
    with installer.missing_crds() as plurals:
        values = {
            "replicas": 1,
            "config": {"profiles": [{"schedulerName": RELEASE}]},
            "plugins": {"require_label.py": PLUGIN, "unused.py": ""},
            "batch": {
                "enabled": True,
                "crds": dict.fromkeys(plurals, True),
                "profile": {"plugins": {"multiPoint": {"enabled": [{"name": "RequireLabel"}]}}},
            },
        }
        with installer.release(RELEASE, values) as upgrade_release:
            installer.wait_for_crds()
            for component in ("scheduler", "controller"):
                Deployed(target, component, 1, RELEASE).pods()
            yield upgrade_release


def test_a_release_places_pods_and_gangs_and_keeps_their_status(sandbox):
    sandbox.pod("lone", schedulerName=RELEASE)
    sandbox.gang("train", 2, sandbox.pod_spec(schedulerName=f"{RELEASE}-batch"))

    sandbox.running("lone")
    sandbox.running("train", 2)
    assert sandbox.reporters("lone", "Scheduled") == {RELEASE}
    sandbox.status("PodGroup", "train", phase="Running", running=2)


def test_an_upgrade_of_a_plugin_takes_effect_with_no_restart(target, cluster, upgrade, sandbox):
    def restarts():
        pods = Deployed(target, "scheduler", 1, RELEASE).pods().items()
        return {name: pod["status"]["containerStatuses"][0]["restartCount"] for name, pod in pods}

    annotations = {"require-node-label": "no-such-label"}
    sandbox.pod("choosy", annotations=annotations, schedulerName=f"{RELEASE}-batch")
    sandbox.refused("choosy", "lacked the required label")
    before = restarts()
    edited = {"require_label.py": PLUGIN.replace('"require-node-label"', '"other"')}

    upgrade(plugins=edited)

    assert cluster.get("ConfigMap", f"{RELEASE}-plugin-files", RELEASE)["data"] == edited
    sandbox.running("choosy", patience=240)  # a kubelet refreshes a mount within two minutes
    assert restarts() == before


@pytest.mark.parametrize("suffix", ["", "-controller"], ids=["scheduler", "controller"])
def test_a_releases_leases_have_priority_at_the_api_server(cluster, suffix):
    assert_only_the_lease_has_priority(cluster, RELEASE + suffix, RELEASE)
