"""What a server of 1.36 or later asks of the shipped role. An admission policy stands in for it."""

import json

import pytest

from e2e.tools import DEPLOY, run
from pyscheduler.testing import make_node, wait_for
from pyscheduler.testing.client import ApiError
from tests.support.devices import claim, claimant, device_class, given, gpus

NAME = "claim-binding"
REFUSAL = "needs resourceclaims/binding"
# Like the server, it asks with no namespace and no name.
MAY_BIND = (
    "authorizer.group('resource.k8s.io').resource('resourceclaims').subresource('binding')"
    ".check('patch').allowed()"
)
STATUS_WRITES = {
    "apiGroups": ["resource.k8s.io"],
    "apiVersions": ["*"],
    "operations": ["UPDATE"],
    "resources": ["resourceclaims/status"],
}
POLICY = {
    "ValidatingAdmissionPolicy": {
        "matchConstraints": {"resourceRules": [STATUS_WRITES]},
        "validations": [{"expression": MAY_BIND, "message": REFUSAL}],
    },
    "ValidatingAdmissionPolicyBinding": {"policyName": NAME, "validationActions": ["Deny"]},
}


@pytest.fixture
def newer_server(cluster):
    def refuses_a_writer_of_status_alone():
        path = client.path("ResourceClaim", "probe", "default", "status") + "?dryRun=All"
        headers = {"Impersonate-User": "probe", "Content-Type": "application/merge-patch+json"}
        try:
            client.request("PATCH", path, {}, headers)
        except ApiError as error:
            return REFUSAL in error.message
        return False

    client = cluster.client
    rule = {"apiGroups": ["resource.k8s.io"], "resources": ["resourceclaims/status"]}
    client.create(
        {"kind": "Role", "metadata": {"name": NAME}, "rules": [rule | {"verbs": ["patch"]}]}
    )
    cluster.kubectl("create", "rolebinding", NAME, f"--role={NAME}", "--user=probe")
    client.create(claim("probe"))
    for kind, spec in POLICY.items():
        client.create({"kind": kind, "metadata": {"name": NAME}, "spec": spec})
    wait_for(refuses_a_writer_of_status_alone, 60, "the policy to be in force")
    yield
    for kind in POLICY:
        client.delete(kind, NAME)


@pytest.mark.parametrize("tool", ["kustomize", "helm"])
def test_a_pod_with_a_claim_binds(cluster, newer_server, run_scheduler, request, tool):
    if tool == "helm":
        cluster.kubectl("create", "namespace", "pyscheduler")
        manifests = run("helm", "template", "pyscheduler", DEPLOY / "chart", "-n", "pyscheduler")
    else:
        manifests = cluster.kubectl("kustomize", DEPLOY)
    cluster.kubectl("apply", "-f", "-", stdin=manifests)
    request.addfinalizer(
        lambda: cluster.kubectl("delete", "--ignore-not-found", "flowschema", "pyscheduler")
    )
    token = cluster.service_account_token("pyscheduler", "pyscheduler")
    run_scheduler(kubeconfig=cluster.write_kubeconfig(token=token))

    def outcome():
        pod = cluster.client.get("Pod", "p")
        assert REFUSAL not in json.dumps(pod["status"])
        return pod["spec"].get("nodeName")

    cluster.client.create_all([make_node("a"), device_class(), gpus("a"), *claimant("p")])

    assert wait_for(outcome, 60, "p to be bound") == "a"
    assert given(cluster.client.get("ResourceClaim", "p")) == ["a-0"]


def test_the_role_of_0_1_0_is_enough_where_no_taint_rules_are_served(cluster, run_scheduler):
    cluster.client.create({"kind": "Namespace", "metadata": {"name": "pyscheduler"}})
    rbac = (DEPLOY / "base" / "rbac.yaml").read_text()
    older = rbac.replace(" devicetaintrules,", "").replace(
        "- kind: ServiceAccount\n", "- kind: ServiceAccount\n  namespace: pyscheduler\n"
    )
    assert "devicetaintrules" in rbac
    assert "devicetaintrules" not in older
    cluster.kubectl("apply", "-n", "pyscheduler", "-f", "-", stdin=older)
    token = cluster.service_account_token("pyscheduler", "pyscheduler")
    run_scheduler(
        kubeconfig=cluster.write_kubeconfig(token=token, namespace="pyscheduler"), leader_elect=True
    )

    cluster.client.create_all([make_node("a"), device_class(), gpus("a"), *claimant("p")])

    assert wait_for(lambda: cluster.client.get("Pod", "p")["spec"].get("nodeName")) == "a"
