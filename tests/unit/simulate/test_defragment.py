"""`pyscheduler defragment`, and moves in `simulate`."""

import copy
import json
import os
from collections import Counter
from random import Random

import pytest

from pyscheduler.cli.defragment import EXAMPLE
from pyscheduler.cli.defragment import defragment as command
from pyscheduler.testing import make_node, make_pod
from tests.support import devices
from tests.support.batch import GPU, gang, gpu_pod, pod_group, running_gang
from tests.support.device_features import card, offering, share
from tests.support.moves import moving_config, owned, replica, scattered
from tests.support.queues import gpu_nodes, in_queue, queue

SEEDS = int(os.environ.get("HISTORY_SEEDS", "6"))
HEADER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
HOST = "kubernetes.io/hostname"


@pytest.fixture
def defragment(invoke):
    def defragment(manifests, *args):
        result = invoke("-f", "-", "-o", "json", *args, stdin=json.dumps(manifests), of=command)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return defragment


@pytest.fixture
def config(tmp_path):
    def write(fields):
        (tmp_path / "config.json").write_text(json.dumps(HEADER | fields))
        return "--config", tmp_path / "config.json"

    return write


def moved(proposal):
    return {each["name"]: each["to"] for each in proposal["moves"]}


def reasons(proposal):
    return {each["name"]: each["reason"] for each in proposal["staying"]}


def random_cluster(seed):
    """Nodes of several sizes and pools, with pods that may or may not be moved."""
    random, nodes, pods = Random(seed), [], []
    for n in range(random.randint(6, 24)):
        gpus, cpus, pool = random.choice([2, 4, 8, 8]), random.choice([32, 64]), random.choice("ab")
        nodes.append(make_node(f"n{n}", cpu=cpus, resources={GPU: gpus}, labels={"pool": pool}))
        for index in range(random.randint(0, 4)):
            size, cpu = random.choice([0, 1, 1, 1, 2, 4]), random.choice([1, 4, 12])
            if size > gpus or cpu >= cpus:
                continue
            gpus, cpus = gpus - size, cpus - cpu
            pod = gpu_pod(f"p{n}-{index}", size, cpu=cpu, node=f"n{n}", namespace=pool)
            trait = random.choice(["bare", "pool", "apart", "port", *["plain"] * 6])
            if trait == "pool":
                pod["spec"]["nodeSelector"] = {"pool": pool}
            elif trait == "port" and index == 0:
                pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
            elif trait == "apart" and index == 1:
                pod["metadata"]["labels"]["app"] = "apart"
                term = {"labelSelector": {"matchLabels": {"app": "apart"}}, "topologyKey": HOST}
                required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
                pod["spec"]["affinity"] = {"podAntiAffinity": required}
            pods.append(pod if trait == "bare" else owned(pod, owner=f"{trait}-{size}"))
    return nodes, pods


def applied(pods, proposal):
    """The pods, with those that are moved on their new nodes."""
    by_key = {(p["metadata"]["namespace"], p["metadata"]["name"]): p for p in copy.deepcopy(pods)}
    for move in proposal["moves"]:
        pod = by_key[move["namespace"], move["name"]]
        assert pod["spec"]["nodeName"] == move["from"] != move["to"]
        assert pod["metadata"]["ownerReferences"]
        pod["spec"]["nodeName"] = move["to"]
    return list(by_key.values())


def whole_free_nodes(nodes, pods):
    """By plain sums. It also checks that every pod may be where it is."""
    free = set()
    for node in nodes:
        name = node["metadata"]["name"]
        here = [pod for pod in pods if pod["spec"].get("nodeName") == name]
        used = Counter()
        for pod in here:
            (container,) = pod["spec"]["containers"]
            used.update({r: int(n) for r, n in container["resources"]["requests"].items()})
            used["port"] += "ports" in container
            used[f"apart in {pod['metadata']['namespace']}"] += "affinity" in pod["spec"]
            assert pod["spec"].get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
        assert all(n <= int(node["status"]["allocatable"].get(r, 1)) for r, n in used.items())
        if not used[GPU]:
            free.add(name)
    return free


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_moves_free_what_they_promise_and_a_second_run_proposes_nothing(defragment, seed):
    nodes, pods = random_cluster(seed)
    proposal = defragment([*nodes, *pods])
    after = applied(pods, proposal)

    freed = whole_free_nodes(nodes, after) - whole_free_nodes(nodes, pods)
    assert freed == set(proposal["freedNodes"]) == {each["from"] for each in proposal["moves"]}
    assert whole_free_nodes(nodes, pods) <= whole_free_nodes(nodes, after)
    Random(seed).shuffle(objects := [*nodes, *after])
    again = defragment(objects, "--seed", 5)
    assert again["moves"] == []
    assert again["before"] == proposal["after"]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_job_fits_after_its_moves_and_then_needs_no_more(defragment, seed):
    nodes, pods = random_cluster(seed)
    large = {
        node["metadata"]["name"] for node in nodes if node["status"]["allocatable"][GPU] == "8"
    }
    job = gang("train", len(large & whole_free_nodes(nodes, pods)) + 1, gpus=8)
    proposal = defragment([*nodes, *pods, *job], "--for", "train")
    after = applied(pods, proposal)

    assert set(proposal["job"]["nodes"].values()) <= large & whole_free_nodes(nodes, after)
    assert bool(proposal["moves"]) == bool(proposal["job"]["nodes"])
    # Room that the other form finds, this one must find too.
    assert proposal["moves"] or not large & set(defragment([*nodes, *pods])["freedNodes"])
    assert defragment([*nodes, *after, *job], "--for", "train")["moves"] == []


def test_notebooks_on_every_node_are_gathered_on_an_eighth_of_them(defragment):
    cluster = [*gpu_nodes(64), *scattered(64), *gang("train", 4, gpus=8)]
    proposal = defragment(cluster)
    assert len(proposal["moves"]) == len(proposal["freedNodes"]) == 56
    assert proposal["before"][GPU]["byLargestRequest"] == {"7": 448}
    assert proposal["after"][GPU]["byLargestRequest"] == {"8": 448}
    assert len(defragment(cluster, "--max-moves", 5)["freedNodes"]) == 5

    proposal = defragment(cluster, "--for", "podgroup/train")
    assert len(proposal["moves"]) == proposal["after"][GPU]["wholeFreeNodes"] == 4
    assert sorted(proposal["job"]["nodes"].values()) == proposal["freedNodes"]
    assert defragment(cluster, "--for", "train", "--max-moves", 3)["moves"] == []


def test_it_says_why_pods_stay(defragment):
    young = in_queue("slow", replica("young", "node-1"))
    young["status"] = {"startTime": "2999-01-01T00:00:00Z"}
    old = in_queue("slow", replica("old", "node-5", schedulerName="default-scheduler"))
    old["status"] = {"startTime": "2020-01-01T00:00:00Z"}
    group, *members = running_gang("g", ["node-2", "node-3"])
    pinned = replica("pinned", "node-4", nodeSelector={HOST: "node-4"})
    pods = gpu_pod("bare", node="node-0"), young, *map(owned, members), pinned, old
    proposal = defragment([*gpu_nodes(6), queue("slow", minRuntime="1h"), group, *pods])
    assert moved(proposal).keys() == {"old"}
    assert reasons(proposal) == {
        "bare": "it has no controller",
        "young": "it has not run for its queue's minRuntime",
        "g-0": "its gang needs it",
        "g-1": "its gang needs it",
        "pinned": "no other node would take its replacement",
    }


def test_members_stay_where_no_profile_reads_their_gang(defragment, config):
    group, *members = running_gang("g", ["node-0", "node-1"], minimum=1)
    proposal = defragment([*gpu_nodes(2), group, *map(owned, members)], *config({}))
    assert set(reasons(proposal).values()) == {"it is in a gang that no profile reads"}


def test_a_budget_is_spent_only_once(defragment):
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "web"},
        "spec": {"selector": {}},
        "status": {"disruptionsAllowed": 2},
    }
    assert len(defragment([*gpu_nodes(8), *scattered(8), budget])["moves"]) == 2

    written = budget | {"spec": {"selector": {}, "minAvailable": 5}, "status": None}
    assert len(defragment([*gpu_nodes(8), *scattered(8), written])["moves"]) == 3


def test_free_and_cordoned_nodes_take_no_pods(defragment):
    closed = [*gpu_nodes(1, prefix="closed", unschedulable=True), replica("there", "closed-0")]
    assert defragment([*gpu_nodes(3), *scattered(1), *closed])["moves"] == []


def test_without_gpus_a_node_is_free_once_it_runs_only_daemons(defragment):
    pods = [owned(make_pod(f"web-{n}", cpu=1, node=n)) for n in "abc"]
    daemons = [owned(make_pod(f"agent-{n}", cpu=2, node=n), "DaemonSet") for n in "abc"]
    proposal = defragment([*map(make_node, "abc"), *pods, *daemons])
    assert (moved(proposal), proposal["freedNodes"]) == ({"web-a": "c"}, ["a"])


def test_shares_are_gathered_on_one_card(defragment, config):
    template = {"spec": devices.template_user("web", "part", cpu=2)["spec"]}
    spec = {"replicas": 3, "selector": {}, "template": template}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}}
    nodes = [each for n in "abc" for each in (make_node(n, cpu=16), offering(n, card("40Gi")))]
    kinds = devices.device_class(), devices.template("part", share("20Gi"))
    proposal = defragment([*nodes, *kinds, deployment | {"spec": spec}], *config({}))
    assert len(proposal["moves"]) == 1
    assert [each["wholeFreeNodes"] for each in proposal["after"].values()] == [1]
    assert (
        "The moves start from a simulation that placed 3 pods and evicted 0." in proposal["notes"]
    )


def test_pods_that_are_pending_in_the_input_stay_so(defragment):
    pending = replica("waits", None, 8, priority=9)
    assert moved(defragment([*gpu_nodes(2), *scattered(2), pending])) == {"web-0": "node-1"}


def test_it_plans_for_added_and_drained_nodes(defragment):
    cluster = [*gpu_nodes(3), *scattered(3, gpus=4), gpu_pod("job", 8)]
    assert len(defragment(cluster, "--for", "job")["moves"]) == 1
    assert defragment(cluster, "--for", "job", "--drain", "node-0")["job"]["nodes"] == {}
    added = defragment(cluster, "--for", "job", "--add-nodes", "node-0=1")
    assert (added["moves"], added["job"]["nodes"]) == ([], {"job": "node-0-copy-1"})


@pytest.mark.parametrize("name", ["train", "job/train", "default/train", "default/job/train"])
def test_the_example(invoke, name):
    printed = invoke("--example", "--for", name, of=command).output
    assert f"3 moves would make room for {name} on gpu-1, gpu-2." in printed
    assert "Whole free nodes           0 of 4    2 of 4" in printed


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("trian", 'no job or pod "trian" with pods in namespace "default"; did you mean "train"?'),
        ("other/train", 'did you mean "default/train"?'),
        ("pod/notebook-a", 'no pod of "pod/notebook-a" is waiting'),
        ("", 'no job or pod ""'),
    ],
)
def test_a_name_that_is_no_waiting_job(invoke, name, message):
    result = invoke("--example", "--for", name, of=command)
    assert result.exit_code == 1
    assert message in result.output


def new_job(**spec):
    spec = {"template": {"spec": gpu_pod("")["spec"]}, **spec}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": spec}


@pytest.mark.parametrize(
    ("name", "idle", "why"),
    [
        ("j", new_job(suspend=True), "Job default/j has no pods to make room for. It is suspended"),
        ("job/j", new_job(suspend=True), "add a copy that has suspend: false with another -f."),
        ("default/j", new_job(parallelism=0), "It is scaled to 0."),
        ("pg/j", pod_group("j", 2), "No pending or running pod names it."),
        ("pod/j", new_job(suspend=True), 'there is no pod "j"'),
    ],
)
def test_a_job_with_no_pods_is_told_why_it_has_none(invoke, name, idle, why):
    result = invoke("-f", "-", "--for", name, stdin=json.dumps([*gpu_nodes(1), idle]), of=command)
    assert (result.exit_code, why in result.output) == (1, True)


def test_room_is_made_for_a_resumed_copy_of_a_suspended_job(defragment):
    objects = [*gpu_nodes(1), new_job(suspend=True), new_job(suspend=False)]
    assert list(defragment(objects, "--for", "j")["job"]["nodes"].values()) == ["node-0"]


def test_a_job_that_no_moves_help_is_told_why(invoke):
    cluster = [*gpu_nodes(2), gpu_pod("a\x1b[31m", node="node-0"), gpu_pod("b", node="node-1")]
    stdin = json.dumps([*cluster, gpu_pod("job", 8)])
    printed = invoke("-f", "-", "--for", "job", stdin=stdin, of=command).output
    assert f"No moves were found that make room for job: 0 of 1 fit: 1 lacks {GPU}." in printed
    assert "it has no controller" in printed
    assert "\x1b" not in printed


def test_simulate_shows_the_moves_that_the_scheduler_would_make(invoke, config):
    fields = moving_config()
    fields["profiles"][0]["schedulerName"] = "pyscheduler-gpu"
    options = "-f", EXAMPLE, *config(fields)
    outcome = json.loads(invoke(*options, "-o", "json").stdout)
    assert [each["reason"] for each in outcome["evictions"]] == ["Moved"] * 3
    assert all(pod["node"] for pod in outcome["pods"])
