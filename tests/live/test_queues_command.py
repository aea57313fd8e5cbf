"""`queues`, and Queues in snapshots, on a real control plane."""

import json

import pytest

from pyscheduler.offline.manifests.validation import Invalid, check
from pyscheduler.plugins.fair_share.objects import QUEUES
from pyscheduler.testing import wait_for
from pyscheduler.testing.client import ApiError
from tests.support import crds, forked
from tests.support.batch import GPU
from tests.support.queues import gpu_nodes, queue, sharing_config, team_pods
from tests.support.rules import namespace

pyscheduler = forked.run


def answer(*args):
    return json.loads(forked.output(*args, "-o", "json"))


def figures(standing):
    fields = ("guaranteed", "share", "used", "borrowed", "waiting")
    return {
        each["name"]: (*(each[field].get(GPU, 0) for field in fields), each["waitingJobs"])
        for each in standing["queues"]
    }


def jobs(standing):
    listed = (job for each in standing["queues"] for job in each["jobs"])
    return {job["name"]: job["place"] for job in listed}


def user_of(cluster, team):
    """A kubeconfig with `edit` in one namespace."""
    cluster.start_controllers(["clusterrole-aggregation"])  # which gives `edit` its rules
    cluster.kubectl("create", "serviceaccount", "user", "-n", team)
    subject = f"--serviceaccount={team}:user"
    cluster.kubectl("create", "rolebinding", "user", "--clusterrole=edit", subject, "-n", team)
    return cluster.write_kubeconfig(token=cluster.service_account_token("user", team))


def allow_reading_queues(cluster, team):
    cluster.kubectl(
        "create", "clusterrole", "queues", "--verb=list", "--resource=queues.pyscheduler.io"
    )
    subject = f"--serviceaccount={team}:user"
    cluster.kubectl("create", "clusterrolebinding", "queues", "--clusterrole=queues", subject)


@pytest.fixture
def teams(cluster, run_scheduler):
    """Of 4 GPUs, a has 3 and b has 1. Two more pods of a wait, and b refuses one of a's."""
    client = cluster.client
    crds.install(client, crds.QUEUE_CRD)
    client.create_all([*gpu_nodes(1, 4), namespace("a"), namespace("b"), queue("top", 4)])
    client.create_all(queue(name, 2, parent="top", namespaces=[name]) for name in "ab")
    run_scheduler(sharing_config())
    for pod in [*team_pods("a", 3, namespace="a"), *team_pods("b", 1, namespace="b")]:
        client.create(pod)
        cluster.wait_until_bound(pod["metadata"]["name"], pod["metadata"]["namespace"])

    def message(name):
        conditions = client.get("Pod", name, "a")["status"].get("conditions", ())
        return "".join(each.get("message", "") for each in conditions)

    # Against the order of their names, in which the API server lists them.
    for team, number, told in [("a", 4, "1st in"), ("a", 3, "2nd in"), ("b", 9, "does not list")]:
        client.create(*team_pods(team, 1, first=number, namespace="a"))
        wait_for(lambda: told in message(f"{team}-{number}"), what=told)  # noqa: B023


FIGURES = {"top": (4, 4, 4, 0, 2, 2), "a": (2, 3, 3, 1, 2, 2), "b": (2, 1, 1, 0, 0, 0)}
JOBS_OF_A = {"a-0": None, "a-1": None, "a-2": None, "a-4": 1, "a-3": 2}


@pytest.mark.usefixtures("teams")
def test_a_namespaces_user_sees_the_numbers_that_an_administrator_does(cluster, proxy):
    user = "queues", "--kubeconfig", user_of(cluster, "a")
    assert "that takes a ClusterRoleBinding" in pyscheduler(*user).stderr
    allow_reading_queues(cluster, "a")

    def is_current():
        result = pyscheduler(*user, "-n", "a", "-o", "json")
        standing = json.loads(result.stdout or '{"queues": []}')
        return figures(standing) == FIGURES and jobs(standing) and standing

    own = wait_for(is_current, 60, "the rights to apply and the status to be written")
    whole = answer("queues", "--kubeconfig", proxy.kubeconfig)

    assert figures(whole) == FIGURES
    assert (jobs(own), jobs(whole)) == (JOBS_OF_A, JOBS_OF_A | {"b-0": None})
    assert own["notes"][0] == whole["notes"][0]
    assert own["notes"][0].endswith("refuses them: a/b-9.")
    assert "the numbers are the Queues' status" in own["notes"][1]
    assert {request.method for request in proxy.seen()} == {"GET"}
    assert jobs(answer("queues", "--kubeconfig", cluster.kubeconfig, "-n", "b")) == {"b-0": None}

    elsewhere = pyscheduler(*user, "-n", "b").stdout
    assert "|- a " in elsewhere
    assert 'you may not list pods in "b" either' in elsewhere


def test_a_namespaces_user_sees_the_tree_and_the_jobs_that_an_administrator_does(
    cluster, run_scheduler
):
    client = cluster.client
    crds.install(client, crds.QUEUE_CRD, crds.VOLCANO_QUEUE_CRD)
    client.create_all([*gpu_nodes(1, 1), namespace("a")])
    parents = {
        "loop-1": "loop-2",
        "loop-2": "loop-1",
        "under": "loop-1",
        "lost": "gone",
        "low": "lost",
    }
    client.create_all([queue("a"), *(queue(name, parent=parents[name]) for name in parents)])
    client.create(queue("vol") | {"apiVersion": "scheduling.volcano.sh/v1beta1", "spec": {}})
    user = "queues", "-n", "a", "--kubeconfig", user_of(cluster, "a")
    allow_reading_queues(cluster, "a")
    run_scheduler(sharing_config())
    client.create(*team_pods("a", 1, namespace="a"))
    cluster.wait_until_bound("a-0", "a")
    client.create_all(
        [
            *team_pods("a", 1, first=1, namespace="a", schedulingGates=[{"name": "example.com/x"}]),
            *team_pods("a", 1, first=2, namespace="a", schedulerName="pyscheduler-batch"),
            *team_pods("vol", 1, 3, namespace="a"),
        ]
    )

    def view(standing):
        return {q["name"]: (q["parent"], q["problem"], q["jobs"]) for q in standing["queues"]}

    def is_current():
        standing = json.loads(pyscheduler(*user, "-o", "json").stdout or '{"queues": []}')
        is_written = "written its status" not in json.dumps(standing)
        return is_written and jobs(standing).get("vol-0") and standing

    own = wait_for(is_current, 60, "the rights to apply and the status to be written")
    whole = answer("queues", "--kubeconfig", cluster.kubeconfig)

    assert jobs(own) == {"a-0": None, "vol-0": 1}
    assert view(own) == view(whole) | {"vol": ("", view(own)["vol"][1], view(whole)["vol"][2])}
    assert own["notes"][0] == whole["notes"][0]
    assert own["notes"][0].endswith("lacks FairShare: a/a-2.")
    rows = [line.split() for line in pyscheduler(*user).stdout.splitlines()]
    assert ["vol", "a/vol-0", "1", "0/1", "-", "3"] in rows
    assert not any(word.isdigit() for word in next(row for row in rows if row[:1] == ["vol"]))


def test_the_offline_check_of_a_queue_agrees_with_the_crd(cluster):
    crds.install(cluster.client, crds.QUEUE_CRD)
    names = ["a.b", "a..b", "a.-b", "-a", "A", "a" * 63, "a" * 64]
    amounts = [2, 0.5, "0.5", "500m", "1.5Gi", "1e3", "1e100", 1e99, "-1", "1 ", "1K", "+.5", ""]
    selectors = [{"a/b": "C_d"}, {"a": ""}, {"a b": "c"}, {"a": "c d"}, {"a": "c" * 64}]
    values = {
        "parent": [*names, "q", ""],
        "namespaces": [*([name] for name in names), ["*", "a"], ["a", "a"], ["*", "*"], []],
        "guaranteed": [{GPU: amount} for amount in amounts],
        "limit": [{f"r{index}": 1 for index in range(size)} for size in (64, 65)],
        "nodeSelector": selectors,
        "minRuntime": ["0", "1h30m", "1.5h", ".5s", "10", 10, 0, "", "+5m", "-5m", "5µs", "1d"],
        "weight": [0.5, 0, -1, "1"],
    }
    given = [queue(name) for name in names]
    given += [queue("q", **{field: value}) for field in values for value in values[field]]

    def is_refused(error, attempt, *args):
        try:
            attempt(*args)
        except error:
            return True
        return False

    dry_run = "POST", f"{QUEUES.path()}?dryRun=All"
    live = [each for each in given if is_refused(ApiError, cluster.client.request, *dry_run, each)]
    offline = [each for each in given if is_refused(Invalid, check, each, [QUEUES])]

    assert 0 < len(live) < len(given)
    assert offline == live


@pytest.mark.usefixtures("teams")
def test_a_snapshot_answers_as_the_cluster_does_and_takes_a_changed_queue(cluster, tmp_path):
    live = "--kubeconfig", cluster.kubeconfig
    config = "--config", cluster.write_scheduler_config(sharing_config())
    snapshot, change = tmp_path / "snapshot.json", tmp_path / "change.json"
    snapshot.write_text(pyscheduler("snapshot", *live).stdout)
    change.write_text(json.dumps(queue("b", 2, parent="top", namespaces=["a", "b"])))

    assert answer("queues", "-f", snapshot)["queues"] == answer("queues", *live)["queues"]
    assert figures(answer("simulate", *config, "-f", snapshot)) == FIGURES
    changed = answer("simulate", *config, "-f", snapshot, "-f", change)
    assert figures(changed)["b"] == (2, 2, 2, 0, 0, 0)
    assert len(changed["evictions"]) == 1
    explained = answer("explain", "a/a-3", *config, *live)["message"]
    assert explained.endswith(f"2nd in queue a, which uses 3 of its share of 3 {GPU}.")


def test_a_default_snapshot_holds_the_queues_of_all_three_groups(cluster, tmp_path):
    live = "--kubeconfig", cluster.kubeconfig
    assert "install the CRD queues.pyscheduler.io" in pyscheduler("queues", *live).stderr
    crds.install(cluster.client, crds.QUEUE_CRD, crds.VOLCANO_QUEUE_CRD, crds.KAI_QUEUE_CRD)
    assert "There are no Queues." in pyscheduler("queues", *live).stdout
    peers = {"volcano": "scheduling.volcano.sh/v1beta1", "kai": "scheduling.run.ai/v2"}
    cluster.client.create(queue("shared", 1))
    for name, version in peers.items():
        for each in (name, "shared"):
            cluster.client.create(queue(each) | {"apiVersion": version, "spec": {}})

    saved = answer("snapshot", *live)
    (tmp_path / "snapshot.json").write_text(json.dumps(saved))
    found = figures(answer("queues", "-f", tmp_path / "snapshot.json"))

    assert sum(each["kind"] == "Queue" for each in saved["items"]) == 5
    assert {name: each[0] for name, each in found.items()} == {"shared": 1, "volcano": 0, "kai": 0}
