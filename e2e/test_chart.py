"""The Helm chart, as a release with a name of its own beside deploy."""

import secrets

import pytest

from e2e.flow_control import assert_only_the_lease_has_priority
from e2e.scheduler import TEST_PREFIX, Deployed

RELEASE = TEST_PREFIX + secrets.token_hex(3)


@pytest.fixture(scope="module", autouse=True)
def release(target, installer):
    with installer.missing_crds() as plurals:
        values = {
            "replicas": 1,
            "config": {"profiles": [{"schedulerName": RELEASE}]},
            "batch": {"enabled": True, "crds": dict.fromkeys(plurals, True)},
        }
        with installer.release(RELEASE, values):
            installer.wait_for_crds()
            for component in ("scheduler", "controller"):
                Deployed(target, component, 1, RELEASE).pods()
            yield


def test_a_release_places_pods_and_gangs_and_keeps_their_status(sandbox):
    sandbox.pod("lone", schedulerName=RELEASE)
    sandbox.gang("train", 2, sandbox.pod_spec(schedulerName=f"{RELEASE}-batch"))

    sandbox.running("lone")
    sandbox.running("train", 2)
    assert sandbox.reporters("lone", "Scheduled") == {RELEASE}
    sandbox.status("PodGroup", "train", phase="Running", running=2)


@pytest.mark.parametrize("suffix", ["", "-controller"], ids=["scheduler", "controller"])
def test_a_releases_leases_have_priority_at_the_api_server(cluster, suffix):
    assert_only_the_lease_has_priority(cluster, RELEASE + suffix, RELEASE)
