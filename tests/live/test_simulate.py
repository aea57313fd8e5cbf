"""`snapshot` and `simulate`, against what a real control plane does."""

import json
import subprocess
import sys
from collections import Counter
from contextlib import closing

import pytest

from e2e.tools import DEPLOY
from pyscheduler.loader import load_plugins
from pyscheduler.offline.manifests.inputs import Inputs
from pyscheduler.offline.manifests.reader import read_manifests
from pyscheduler.offline.simulate.simulation import Simulation
from pyscheduler.offline.world.setup import Setup
from pyscheduler.testing import wait_for
from pyscheduler.testing.builders import make_node, make_pod
from tests.parity.generators import make_scenario
from tests.parity.scenario import claim_names, key_of, unbound_claims
from tests.parity.stored import StoredObjects
from tests.support import forked

ENDINGS = ("Successfully bound", "Unable to schedule", "Error scheduling")


def pyscheduler(*args):
    return forked.output(*args)


def save_snapshot(kubeconfig, path):
    path.write_text(pyscheduler("snapshot", "--kubeconfig", kubeconfig))
    return path


def simulated(setup, manifests, pod):
    """Each feasible node's scores in the pod's first cycle."""
    seen = []

    def observe(decision):
        if (choice := decision.choice) and decision.pod.key == key_of(pod):
            feasible = choice.verdicts.nodes.subset(choice.verdicts.passed)
            at = choice.scores.at if choice.scores else lambda _: {}
            seen.append({node.name: at(position) for position, node in enumerate(feasible)})

    with closing(Simulation(setup)) as simulation:
        simulation.scheduler.observers.append(observe)
        simulation.load(Inputs.of([*manifests, pod], setup.resources))
        simulation.settle(lambda: True)
    return seen[0] if seen else {}


def logged(scheduler, pod):
    def ended():
        entries = scheduler.log_entries(pod=key_of(pod))
        return any(each["msg"].startswith(ENDINGS) for each in entries) and entries

    entries = wait_for(ended)
    scored = {each["node"]: each["scores"] for each in entries if "scores" in each}
    return scored or {each["node"]: {} for each in entries if each["msg"].startswith(ENDINGS[0])}


@pytest.mark.parametrize("seed", ["simulate-2", "simulate-5"])
def test_feasible_nodes_and_scores_equal_the_live_schedulers(
    cluster, run_scheduler, tmp_path, seed
):
    """Simulate gets each pod as it was written, and the scheduler as the API server stored it."""
    scenario, _ = make_scenario(seed, 60)
    # The cluster must stay as the snapshot has it: no pod leaves, and no claim is settled.
    for each in scenario.objects:
        each["metadata"].pop("deletionTimestamp", None)
    no_preemption = {"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}
    config = {"profiles": [each | no_preemption for each in scenario.profiles]}
    stored = StoredObjects(cluster.client)
    stored.load(scenario.objects)
    claims = stored.of_kind("PersistentVolumeClaim")
    names = {claim["metadata"]["name"] for claim in claims}
    pods = [
        pod
        for pod in (offer.pod for offer in scenario.offers)
        if pod not in stored and not unbound_claims(pod, claims) and {*claim_names(pod)} <= names
        if not pod["spec"].get("resourceClaims")
    ]
    scheduler = run_scheduler(config, verbosity=10)
    setup = Setup.load(cluster.write_scheduler_config(config), load_plugins(()))
    snapshot = save_snapshot(cluster.kubeconfig, tmp_path / "snapshot.json")
    manifests = read_manifests([snapshot], setup.resources)

    with_a_choice = 0
    for pod in pods:
        created = stored.create(pod)
        live = logged(scheduler, pod)
        stored.delete(created)
        assert simulated(setup, manifests, pod) == live, key_of(pod)
        with_a_choice += len(live) > 1
    assert with_a_choice >= 10


def workload(kind, name, cpu, **spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": make_pod(name, cpu=cpu)["spec"]}
    spec |= {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def test_what_ifs_match_doing_them(cluster, kubelet, run_scheduler, tmp_path):
    client = cluster.client
    client.create_all(make_node(f"small-{n}", cpu="3500m", zone=f"zone-{n}") for n in range(2))
    cluster.start_controllers(["deployment", "replicaset", "daemonset"])
    run_scheduler()

    def tally(pods):
        return Counter((name.partition("-")[0], node) for name, node in pods)

    def live():
        pods = client.list("Pod")
        if all(pod["status"].get("conditions") for pod in pods):
            return tally((pod["metadata"]["name"], pod["spec"].get("nodeName")) for pod in pods)
        return None

    def predict(*args):
        return json.loads(pyscheduler("simulate", "-f", snapshot, "-o", "json", *args))

    def comes_true(expected):
        return wait_for(lambda: live() == expected, 20, f"the cluster to show {expected}")

    def placements(outcome):
        return tally((pod["name"], pod["node"]) for pod in outcome["pods"])

    def verdict_on_a_huge_pod():
        client.create(make_pod("huge", cpu=100))
        (condition,) = wait_for(lambda: client.get("Pod", "huge")["status"].get("conditions"))
        client.delete("Pod", "huge")
        return condition["message"]

    client.create(workload("DaemonSet", "logs", "600m"))
    daemons = Counter(("logs", f"small-{n}") for n in range(2))
    comes_true(daemons)
    client.create(workload("Deployment", "web", "900m", replicas=4))
    comes_true(daemons + Counter({("web", f"small-{n}"): 2 for n in range(2)}))
    snapshot = save_snapshot(cluster.kubeconfig, tmp_path / "snapshot.json")

    drained = predict("--drain-zone", "zone-0")
    cluster.kubectl("cordon", "small-0")
    wait_for(lambda: "were unschedulable" in verdict_on_a_huge_pod(), what="the cordon to be seen")
    for pod in client.list("Pod", labels="app=web", fields="spec.nodeName=small-0"):
        name = pod["metadata"]["name"]
        client.post("Pod", name, "eviction", {"metadata": {"name": name}})
    assert placements(drained)["web", None] == 1
    comes_true(placements(drained))

    grown = predict("--drain", "small-0", "--add-nodes", "small-1=1", "--fit", "web")
    client.create(make_node("small-1-copy-1", cpu="3500m", zone="zone-1"))

    def once_grown():
        now = live()
        return now and now["logs", "small-1-copy-1"] and not now["web", None] and now

    daemon = "logs", "small-1-copy-1"
    assert wait_for(once_grown)[daemon] == placements(grown)[daemon]
    assert all(pod["node"] for pod in grown["pods"])

    client.patch("Deployment", "web", {"spec": {"replicas": 4 + grown["fit"]["copies"] + 1}})
    more = Counter({("web", node): pods for node, pods in grown["fit"]["nodes"].items()})
    comes_true(placements(grown) + more + Counter([("web", None)]))


def test_nothing_is_written_and_nothing_private_is_saved(cluster, proxy, tmp_path):
    deployment = workload("Deployment", "web", 1, replicas=1)
    private = {"env": [{"name": "KEY", "value": "hunter2"}], "command": ["hunter2"]}
    deployment["spec"]["template"]["spec"]["containers"][0] |= private
    cluster.kubectl("apply", "-f", "-", stdin=json.dumps(deployment))
    important = make_pod("important", cpu=4, priorityClassName="system-node-critical")
    cluster.client.create_all([make_node("one"), make_pod("low", cpu=4, node="one"), important])

    snapshot = save_snapshot(proxy.kubeconfig, tmp_path / "snapshot.json")
    live = pyscheduler("simulate", "--from-cluster", "--kubeconfig", proxy.kubeconfig, "-o", "json")

    assert [each["name"] for each in json.loads(live)["evictions"]] == ["low"]
    assert {request.method for request in proxy.seen()} == {"GET"}
    assert not proxy.seen(path="secrets")
    assert '"name":"web"' in snapshot.read_text()
    assert "hunter2" not in snapshot.read_text()


def test_new_objects_go_to_the_live_context_s_namespace(cluster, tmp_path):
    cluster.client.create(make_node("one"))
    (tmp_path / "web.json").write_text(json.dumps(workload("Deployment", "web", 1)))
    kubeconfig = cluster.write_kubeconfig(namespace="team")

    live = ("--from-cluster", "--kubeconfig", kubeconfig)
    outcome = json.loads(pyscheduler("simulate", *live, "-f", tmp_path / "web.json", "-o", "json"))

    assert [pod["namespace"] for pod in outcome["pods"]] == ["team"]


def test_a_snapshot_is_paged_and_names_what_it_may_not_read(cluster, proxy):
    cluster.client.create_all(make_node(f"node-{number}") for number in range(501))
    proxy.on("GET", "priorityclasses").respond(403)
    proxy.on("GET", "cronjobs").respond(403)  # which changes no result
    command = [sys.executable, "-m", "pyscheduler", "snapshot", "--kubeconfig", proxy.kubeconfig]
    result = subprocess.run(command, capture_output=True, text=True, check=True)

    assert sum(each["kind"] == "Node" for each in json.loads(result.stdout)["items"]) == 501
    assert len(proxy.seen("GET", "/nodes")) == 2
    assert result.stderr.endswith("results may differ from the cluster's: priorityclasses\n")


def test_a_default_snapshot_holds_the_quotas_of_both_groups(proxy):
    versions = ["scheduling.sigs.k8s.io/v1alpha1", "scheduling.x-k8s.io/v1alpha1"]
    quotas = {"metadata": {}, "items": [{"metadata": {"name": "team", "namespace": "default"}}]}
    for version in versions:
        proxy.on("GET", f"{version}/elasticquotas").respond(200, quotas)

    items = json.loads(pyscheduler("snapshot", "--kubeconfig", proxy.kubeconfig))["items"]

    assert sorted(e["apiVersion"] for e in items if e["kind"] == "ElasticQuota") == versions


def test_forbidden_quotas_are_named_only_if_a_plugin_needs_them(proxy):
    proxy.on("GET", "sigs.k8s.io/v1alpha1/elasticquotas", times=None).respond(403)
    served = proxy.on("GET", "sigs.k8s.io/v1alpha1$", times=None)
    served.respond(200, {"resources": [{"name": "elasticquotas"}]})
    command = [sys.executable, "-m", "pyscheduler", "snapshot", "--kubeconfig", proxy.kubeconfig]

    def warnings(*args):
        return subprocess.run([*command, *args], capture_output=True, text=True, check=True).stderr

    assert warnings() == ""
    assert warnings("--config", DEPLOY / "batch" / "config.yaml").endswith(": elasticquotas\n")
    served.remove()  # a server forbids even what it lacks
    assert warnings("--config", DEPLOY / "batch" / "config.yaml") == ""
