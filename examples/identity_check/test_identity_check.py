from pathlib import Path

import pytest

from pyscheduler.testing import make_node, make_pod

HERE = Path(__file__).parent
BILLING = {"example.com/identity": "billing"}


@pytest.fixture
def scheduler(pyscheduler_in_process):
    return pyscheduler_in_process(config=HERE / "config.yaml", plugin_dirs=[HERE])


def account(annotations):
    metadata = {"name": "app", "namespace": "default", "annotations": annotations}
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}


def test_a_pod_that_claims_no_identity_needs_no_account(scheduler):
    scheduler.add(make_node("node"), make_pod("web", serviceAccountName="app"))
    assert scheduler.node_of("web") == "node"


def test_a_pod_is_bound_only_once_its_account_has_its_identity(scheduler):
    scheduler.add(make_node("node"), make_pod("pay", annotations=BILLING, serviceAccountName="app"))
    assert scheduler.message("pay") == "there is no ServiceAccount app"

    scheduler.add(account({"example.com/identity": "search"}))
    scheduler.advance(10)
    assert scheduler.message("pay") == "ServiceAccount app lacks the pod's identity"

    scheduler.add(account(BILLING))
    scheduler.advance(10)
    assert scheduler.node_of("pay") == "node"
