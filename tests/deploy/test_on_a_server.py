"""What a real API server makes of the Queue CRD, the users' roles and the admission policy."""

import itertools

import pytest

from e2e.tools import DEPLOY
from pyscheduler.testing import ControlPlane, make_pod, wait_for
from pyscheduler.testing.client import ApiError
from tests.support.crds import QUEUE_CRD, install

GPU = "nvidia.com/gpu"
CHARGED_TO = "pyscheduler.io/charged-to"
CHARGED_AS = "pyscheduler.io/charged-as"
READ = {"get", "list", "watch"}
WRITE = {"create", "update", "patch", "delete", "deletecollection"}
NAMES = (f"object-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def server():
    with ControlPlane(kubelet=False, controllers=["clusterrole-aggregation"]) as server:
        install(server.client, QUEUE_CRD)
        for folder in ("gpu", "admission"):
            server.kubectl("apply", "--warnings-as-errors", "-k", DEPLOY / folder)
        yield server


@pytest.fixture(scope="module")
def client(server):
    return server.client


def queue(spec, name=None):
    metadata = {"name": name or next(NAMES)}
    return {"kind": "Queue", "apiVersion": "pyscheduler.io/v1alpha1", "metadata": metadata} | (
        {} if spec is None else {"spec": spec}
    )


def refusal(action, *args):
    """The server's message, or an empty one if it agrees."""
    try:
        action(*args)
    except ApiError as error:
        return error.message
    return ""


def test_a_queue_with_no_spec_gets_the_defaults(client):
    assert client.create(queue(None))["spec"] == {"weight": 1, "dequeue": "Backfill"}


@pytest.mark.parametrize(
    "spec",
    [
        {"parent": "research.example", "namespaces": ["a", "*"], "weight": 0.5},
        {"guaranteed": {GPU: 8, "cpu": "500m", "memory": "1.5Gi"}, "limit": {GPU: "8", "cpu": 1}},
        {"guaranteed": {"deviceclass.resource.kubernetes.io/gpu.example.com": "0.5"}},
        {"guaranteed": {"memory": "1G"}, "limit": {"memory": "1Gi", GPU: 0}},
        {"nodeSelector": {"nvidia.com/gpu.product": "NVIDIA-H100", "pool": ""}},
        {"minRuntime": "1h30m", "dequeue": "Strict"},
        {"minRuntime": "0", "dequeue": "Greedy"},
    ],
    ids=str,
)
def test_a_sound_queue_is_stored_as_written(client, spec):
    assert spec.items() <= client.create(queue(spec))["spec"].items()


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"parent": "bad"}, "cannot be its own parent"),
        ({"parent": "Research"}, "spec.parent"),
        ({"parent": "a", "nodeSelector": {"pool": "a"}}, "only a queue with no parent"),
        ({"nodeSelector": {"a pool": "a"}}, "must be a label's name"),
        ({"nodeSelector": {"pool": "a b"}}, "spec.nodeSelector.pool"),
        ({"namespaces": ["team-*"]}, "spec.namespaces[0]"),
        ({"namespaces": ["a", "a"]}, "Duplicate value"),
        ({"namespaces": "*"}, "must be of type array"),
        ({"guaranteed": {GPU: 9}, "limit": {GPU: "8"}}, "more than its limit"),
        ({"guaranteed": {"memory": "1Gi"}, "limit": {"memory": "1G"}}, "more than its limit"),
        ({"guaranteed": {GPU: -1}}, "greater than or equal to 0"),
        ({"limit": {GPU: "-1"}}, "spec.limit"),
        ({"limit": {"memory": "8GB"}}, "spec.limit.memory"),
        ({"limit": {"cpu": 0.5}}, "spec.limit.cpu"),
        ({"weight": 0}, "greater than 0"),
        ({"minRuntime": "1d"}, "must be a duration"),
        ({"minRuntime": "-5m"}, "must be a duration"),
        ({"dequeue": "fifo"}, '"Backfill", "Strict", "Greedy"'),
    ],
    ids=str,
)
def test_an_unsound_queue_is_refused_with_the_cause(client, spec, cause):
    assert cause in refusal(client.create, queue(spec, "bad"))


def test_a_queues_name_must_fit_in_a_label(client):
    assert refusal(client.create, queue({}, "q" * 63)) == ""
    assert "at most 63 characters" in refusal(client.create, queue({}, "q" * 64))


def test_kubectl_shows_any_user_where_a_queue_stands(server, client):
    def columns(*flags):
        printed = server.kubectl("get", "queues", "vision", "--as=anyone", *flags)
        found = dict(zip(*map(str.split, printed.splitlines()), strict=True))
        del found["AGE"]
        return found

    figures = {"resource": GPU, "guaranteed": "8", "used": "12", "borrowed": "4", "waiting": "6"}
    ready = {"type": "Ready", "status": "False", "message": "why"}
    status = {"summary": figures | {"share": "10"}, "waitingJobs": 3, "conditions": [ready]}
    client.create(queue({"parent": "research", "weight": 2}, "vision"))
    client.patch("Queue", "vision", {"status": status}, subresource="status")
    usual = {"NAME": "vision", "PARENT": "research", "READY": "False"}
    usual |= {name.upper(): value for name, value in figures.items()}

    assert columns() == usual
    wide = {"SHARE": "10", "WAITING-JOBS": "3", "WEIGHT": "2", "MESSAGE": "why"}
    assert columns("--output=wide") == usual | wide


def verbs(client, user, resource, namespace="", groups=()):
    """Those that the user may use on `resource`, which is such as queues.example.com/status."""

    def allowed(verb):
        attributes = {"verb": verb, "group": group, "resource": plural, "namespace": namespace}
        attributes["subresource"] = subresource
        spec = {"user": user, "groups": groups, "resourceAttributes": attributes}
        review = {"kind": "SubjectAccessReview", "metadata": {}, "spec": spec}
        return client.create(review)["status"]["allowed"]

    name, _, subresource = resource.partition("/")
    plural, _, group = name.partition(".")
    return set(filter(allowed, READ | WRITE))


@pytest.mark.parametrize("role", ["view", "edit", "admin"])
def test_a_built_in_role_gains_pod_groups_and_may_only_read_quotas(server, client, role):
    def granted():
        return {resource: verbs(client, role, resource, "default") for resource in expected}

    on_groups = READ if role == "view" else READ | WRITE
    expected = {
        "podgroups.scheduling.x-k8s.io": on_groups,
        "podgroups.scheduling.sigs.k8s.io": on_groups,
        "podgroups.scheduling.k8s.io": on_groups,
        "podgroups.scheduling.volcano.sh": READ,
        "podgroups.scheduling.x-k8s.io/status": set(),
        "elasticquotas.scheduling.x-k8s.io": READ,
        "elasticquotas.scheduling.sigs.k8s.io": READ,
    }

    server.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")

    wait_for(lambda: granted() == expected, 60, f"{role} to have {expected}")
    assert verbs(client, role, "podgroups.scheduling.x-k8s.io", "kube-system") == set()
    assert verbs(client, role, "queues.pyscheduler.io") == set()


@pytest.mark.parametrize("group", ["pyscheduler.io", "scheduling.volcano.sh", "scheduling.run.ai"])
def test_who_may_read_and_write_queues(server, client, group):
    queues, admin = f"queues.{group}", next(NAMES)
    scheduler = "system:serviceaccount:pyscheduler:pyscheduler"

    server.kubectl("create", "clusterrolebinding", admin, "--clusterrole=admin", f"--user={admin}")

    wait_for(lambda: verbs(client, admin, queues) == READ, 60, "the right to read Queues, only")
    assert verbs(client, "anyone", queues, groups=["system:authenticated"]) == READ
    assert verbs(client, "system:anonymous", queues, groups=["system:unauthenticated"]) == set()
    assert verbs(client, scheduler, queues) == verbs(client, scheduler, "namespaces")
    assert verbs(client, scheduler, queues) == {"list", "watch"}
    on_status = {"patch"} if group == "pyscheduler.io" else set()
    assert verbs(client, scheduler, f"{queues}/status") == on_status


def pod(namespace, scheduler="pyscheduler-gpu", **fields):
    return make_pod(next(NAMES), namespace=namespace, schedulerName=scheduler, **fields)


@pytest.fixture(scope="module")
def team(server, client):
    """A labelled namespace. Its pod `older` is from before the label."""
    server.kubectl("create", "namespace", "team")
    client.create(make_pod("older", namespace="team", node="a", schedulerName="another"))
    server.kubectl("label", "namespace", "team", "pyscheduler.io/queue=vision")
    wait_for(lambda: refusal(client.create, pod("team", "another")), 60, "the policy's refusal")
    return "team"


@pytest.mark.parametrize("scheduler", [None, "default-scheduler", "pyscheduler-batch"])
def test_the_policy_refuses_another_scheduler_only_where_the_label_is(client, team, scheduler):
    message = "namespace team belongs to a queue, so its pods must have schedulerName: "

    assert refusal(client.create, pod(team, scheduler)).endswith(f"{message}pyscheduler-gpu")
    assert refusal(client.create, pod("default", scheduler)) == ""


def test_the_policy_refuses_a_pod_that_names_its_node(client, team):
    assert "may not set nodeName" in refusal(client.create, pod(team, node="a"))


def test_the_policy_lets_only_the_binding_set_the_charge(client, team):
    def change(**metadata):
        return refusal(client.patch, "Pod", name, {"metadata": metadata}, team)

    name = client.create(pod(team, annotations={CHARGED_TO: "ads"}))["metadata"]["name"]
    metadata = {"name": name, "annotations": {CHARGED_TO: "vision"}}

    client.post("Pod", name, "binding", {"metadata": metadata, "target": {"name": "a"}}, team)

    assert client.get("Pod", name, team)["metadata"]["annotations"] == {CHARGED_TO: "vision"}
    for annotations in ({CHARGED_TO: "ads"}, {CHARGED_TO: None}, None):
        assert f"{CHARGED_TO} of a bound pod may not change" in change(annotations=annotations)
    assert change(annotations={"note": "any"}, labels={"pyscheduler.io/queue": "ads"}) == ""


@pytest.mark.parametrize(
    ("recorded", "wanted"),
    [
        (None, "non-preemptible"),
        ("preemptible", "non-preemptible"),
        ("non-preemptible", "preemptible"),
        ("non-preemptible", None),
    ],
)
def test_the_policy_lets_only_the_binding_say_whether_a_pod_is_preemptible(
    client, team, recorded, wanted
):
    def change(annotations):
        return refusal(client.patch, "Pod", name, {"metadata": {"annotations": annotations}}, team)

    name = client.create(pod(team))["metadata"]["name"]
    assert change({CHARGED_AS: "any"}) == change({CHARGED_AS: None}) == ""
    stamps = {CHARGED_TO: "vision"} | ({CHARGED_AS: recorded} if recorded else {})
    binding = {"metadata": {"name": name, "annotations": stamps}, "target": {"name": "a"}}

    client.post("Pod", name, "binding", binding, team)

    assert f"{CHARGED_AS} of a bound pod may not change" in change({CHARGED_AS: wanted})
    assert client.get("Pod", name, team)["metadata"]["annotations"] == stamps
    assert change({"note": "any"}) == ""


def test_the_policy_lets_a_pod_from_before_it_change(client, team):
    patch = {"metadata": {"labels": {"any": "label"}}}

    assert refusal(client.patch, "Pod", "older", patch, team) == ""
