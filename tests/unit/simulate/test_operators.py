"""The pods of operators' workloads, alone and as gangs."""

import json
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from pyscheduler.loader import load_plugins
from pyscheduler.offline.manifests.inputs import Inputs
from pyscheduler.offline.manifests.snapshot import scrub, scrub_operated, without_irrelevant
from pyscheduler.offline.simulate.simulation import Simulation
from pyscheduler.offline.world.memory_cluster import merged
from pyscheduler.offline.world.setup import Setup
from pyscheduler.testing.builders import make_node, make_pod

FILE = Path(__file__).with_name("operators.yaml")
SAMPLES = {each["metadata"]["name"]: each for each in yaml.safe_load_all(FILE.read_text())}
KINDS = {name: each["kind"] for name, each in SAMPLES.items()} | {"vc": "Volcano Job"}
PODS = {"set": 5, "llm": 6, "torch": 4, "mpi": 3, "ray": 5, "vc": 4}
TEMPLATE = {"spec": make_pod("", cpu=1)["spec"]}
each_kind = pytest.mark.parametrize("name", SAMPLES)


def sample(name, **spec):
    patch = {"metadata": {"namespace": "default"}, "spec": spec}
    return json.loads(json.dumps(merged(SAMPLES[name], patch)))


def nodes(count, racks=1):
    return [make_node(f"n{n}", cpu=1, labels={"rack": f"r{n % racks}"}) for n in range(count)]


def batch_job(name, annotations=None, **spec):
    spec["template"] = TEMPLATE | {"metadata": {"annotations": annotations or {}}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def placed(outcome):
    return {name for name, pod in outcome["pods"].items() if pod["node"]}


@pytest.fixture(scope="module")
def settled():
    """All objects after a run, by kind and name, as a snapshot of that cluster has them."""
    setup = Setup.load(None, load_plugins(()))

    def settled(*manifests):
        with closing(Simulation(setup)) as simulation:
            simulation.load(Inputs.of(manifests, setup.resources))
            simulation.settle()
            kinds = {each["kind"] for each in manifests} | {"Pod", "Job", "StatefulSet", "PodGroup"}
            objects = [each for kind in sorted(kinds) for each in simulation.cluster.objects(kind)]
        objects = json.loads(json.dumps(objects).replace("uid-", "stored-"))
        return {(each["kind"], each["metadata"]["name"]): each for each in objects}

    return settled


@pytest.fixture
def gangs(tmp_path):
    def gangs(**args):
        plugins = {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "PrioritySort"}]}
        profile = {"plugins": {"multiPoint": plugins}}
        profile["pluginConfig"] = [{"name": "Coscheduling", "args": {"inferGangs": True} | args}]
        config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "profiles": [profile]}
        path = tmp_path / "config.json"
        path.write_text(json.dumps(config | {"kind": "KubeSchedulerConfiguration"}))
        return f"--config={path}"

    return gangs


def test_each_kind_makes_its_pods_and_is_named_as_its_user_knows_it(simulate):
    outcome = simulate([*nodes(28), *SAMPLES.values(), batch_job("vc")], "--fail-on-pending")

    totals = {(e["kind"], e["name"]): len(e["nodes"]) for e in outcome["workloads"]}
    assert totals == {(KINDS[name], name): PODS[name] for name in PODS} | {("Job", "vc"): 1}
    assert outcome["skippedWorkloads"] == []
    volcano, others = outcome["notes"]
    assert volcano.endswith("does not enable Coscheduling: Volcano Job default/vc.")
    assert "inferGangs" in others
    assert all(f"default/{name}" in others for name in PODS.keys() - {"vc"})


@pytest.mark.parametrize(
    ("name", "pod", "owners", "prefix", "labels"),
    [
        ("set", "set-workers-1-1", ["Job set-workers-1", "JobSet set"], "jobset.sigs.k8s.io/",
         {"jobset-name": "set", "replicatedjob-name": "workers", "job-index": "1",
          "job-global-index": "2", "global-replicas": "3", "restart-attempt": "0"}),
        ("set", "set-workers-0-1", ["Job set-workers-0", "JobSet set"], "batch.kubernetes.io/",
         {"job-completion-index": "1", "job-name": "set-workers-0"}),
        ("llm", "llm-1-2",
         ["StatefulSet llm-1", "Pod llm-1", "StatefulSet llm", "LeaderWorkerSet llm"],
         "leaderworkerset.sigs.k8s.io/", {"name": "llm", "group-index": "1", "worker-index": "2"}),
        ("torch", "torch-master-0", ["PyTorchJob torch"], "training.kubeflow.org/",
         {"job-name": "torch", "replica-type": "master", "job-role": "master"}),
        ("mpi", "mpi-launcher-0", ["Job mpi-launcher", "MPIJob mpi"], "training.kubeflow.org/",
         {"job-name": "mpi", "job-role": "launcher"}),
        ("ray", "ray-gpu-worker-3", ["RayCluster ray"], "ray.io/",
         {"cluster": "ray", "group": "gpu", "node-type": "worker"}),
        ("vc", "vc-worker-2", ["Job vc"], "volcano.sh/",
         {"job-name": "vc", "task-spec": "worker", "task-index": "2", "queue-name": "default"}),
    ],
)  # fmt: skip
def test_pods_have_their_operators_labels_and_owners(settled, name, pod, owners, prefix, labels):
    objects = settled(*nodes(6), sample(name))

    metadata, chain = objects["Pod", pod]["metadata"], []
    assert {key: metadata["labels"][prefix + key] for key in labels} == labels
    while references := metadata.get("ownerReferences"):
        chain.append("{kind} {name}".format(**references[0]))
        metadata = objects[references[0]["kind"], references[0]["name"]]["metadata"]
        assert references[0]["uid"] == metadata["uid"]
    assert chain == owners


def test_a_volcano_job_gets_its_pod_group_and_its_defaults(settled):
    job = sample("vc", priorityClassName="system-node-critical", queue="team")
    job["spec"]["tasks"][1]["minAvailable"] = 2
    objects = settled(*nodes(4), job)

    pod = objects["Pod", "vc-ps-0"]
    group = objects["PodGroup", pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"]]
    assert group["metadata"]["name"] == f"vc-{objects['Job', 'vc']['metadata']['uid']}"
    assert group["spec"] == {
        "minMember": 3,
        "minTaskMember": {"ps": 1, "worker": 2},
        "minResources": {"cpu": "3000m", "pods": "3"},
        "queue": "team",
        "priorityClassName": "system-node-critical",
    }
    assert pod["spec"]["priority"] == 2_000_001_000


@pytest.mark.parametrize("stray", ["gpu", 1])
def test_a_ray_head_has_no_group_name_of_its_own(settled, stray):
    objects = settled(*nodes(5), sample("ray", headGroupSpec={"groupName": stray}))

    assert objects["Pod", "ray-head-0"]["metadata"]["labels"]["ray.io/group"] == "headgroup"


def test_ray_keeps_replicas_within_their_bounds_and_adds_its_autoscaler(simulate):
    groups = [
        {"groupName": "few", "minReplicas": 2},
        {"groupName": "many", "replicas": 9, "maxReplicas": 1},
        {"groupName": "off", "replicas": 9, "suspend": True},
    ]
    groups = [each | {"template": TEMPLATE} for each in groups]
    ray = sample("ray", workerGroupSpecs=groups, enableInTreeAutoscaling=True)

    outcome = simulate([make_node("one", cpu=64), ray])
    assert (len(outcome["pods"]), outcome["resources"]["cpu"]["requested"]) == (4, 4500)


@each_kind
def test_with_infer_gangs_each_starts_whole_or_not_at_all(simulate, gangs, name):
    enough = simulate([*nodes(PODS[name]), sample(name)], gangs())
    short = simulate([*nodes(PODS[name] - 1), sample(name)], gangs())

    assert (len(placed(enough)), enough["notes"]) == (PODS[name], [])
    assert placed(short) == ({"llm-0", "llm-0-1", "llm-0-2"} if name == "llm" else set())


def staged():
    depends, tasks = sample("set"), sample("vc", minAvailable=1)
    depends["spec"]["replicatedJobs"][1]["dependsOn"] = [{"name": "driver", "status": "Ready"}]
    tasks["spec"]["tasks"][1]["dependsOn"] = {"name": ["ps"]}
    return [
        (sample("set", startupPolicy={"startupPolicyOrder": "InOrder"}), {"set-driver-0-0"}),
        (depends, {"set-driver-0-0"}),
        (sample("llm", startupPolicy="LeaderReady"), {"llm-0", "llm-1"}),
        (
            sample("mpi", launcherCreationPolicy="WaitForWorkersReady"),
            {"mpi-worker-0", "mpi-worker-1"},
        ),
        (tasks, {"vc-ps-0"}),
    ]


@pytest.mark.parametrize(("workload", "first"), staged())
def test_later_pods_are_made_once_the_earlier_ones_are_placed(simulate, gangs, workload, first):
    cluster = [make_node("tiny", cpu="1m"), make_node("off", cpu=9, labels={"a": "b"}), workload]
    cluster[1]["spec"] = {"unschedulable": True}

    before = simulate(cluster, gangs())
    after = simulate(cluster, gangs(), "--add-nodes=off=1")

    assert before["pods"].keys() == first
    assert before["notes"][0].startswith("These have more pods")
    assert (len(placed(after)), after["notes"]) == (PODS[workload["metadata"]["name"]], [])


def test_exclusive_topology_gives_each_group_a_domain_of_its_own(simulate):
    lws = sample("llm")
    lws["metadata"]["annotations"] = {"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"}

    pods = simulate([*nodes(12, racks=3), lws], "--fail-on-pending")["pods"]
    domains = {(name[:5], int(pod["node"][1:]) % 3) for name, pod in pods.items()}
    assert len(domains) == len({rack for _, rack in domains}) == 2


@each_kind
@pytest.mark.parametrize("form", ["whole", "applied again", "only pods"])
def test_a_snapshot_makes_only_what_is_lacking(simulate, settled, gangs, name, form):
    objects = list(settled(*nodes(8), sample(name)).values())
    pods = [each for each in objects if each["kind"] == "Pod"]
    objects.remove(pods[-1])
    for pod in pods if name in ("set", "ray") else ():
        pod["metadata"]["name"] += "x7k2p"
    if form == "only pods":
        objects = [each for each in objects if each["kind"] in ("Pod", "Node")]
    again = [] if form == "whole" else [sample(name)]

    outcome = simulate([*objects, *again], gangs(), "--fail-on-pending")

    assert len(outcome["pods"]) == PODS[name]
    assert [(e["kind"], len(e["nodes"])) for e in outcome["workloads"]] == [(KINDS[name], 1)]


def test_what_is_suspended_or_done_makes_no_pods(simulate):
    paused = {"runPolicy": {"suspend": True}}
    idle = [sample("set", suspend=True), sample("ray", suspend=True), sample("llm", replicas=0)]
    idle += [sample("mpi", **paused), sample("vc") | {"status": {"state": {"phase": "Completed"}}}]
    partly = sample("torch") | {"status": {"replicaStatuses": {"Worker": {"succeeded": 3}}}}

    outcome = simulate([*nodes(1), *idle, partly])

    assert list(outcome["pods"]) == ["torch-master-0"]
    assert outcome["notes"][0].count("default/") == len(idle)


def test_an_indexed_job_skips_the_indexes_that_are_done(settled):
    job = merged(
        batch_job("job", completionMode="Indexed", parallelism=3, completions=6),
        {"metadata": {"namespace": "a"}, "status": {"succeeded": 3, "completedIndexes": "0,2-3"}},
    )
    pods = [each for (kind, _), each in settled(job).items() if kind == "Pod"]

    key = "batch.kubernetes.io/job-completion-index"
    assert [each["metadata"]["annotations"][key] for each in pods] == ["1", "4", "5"]


@each_kind
def test_drained_pods_come_back(simulate, gangs, name):
    outcome = simulate([*nodes(12, racks=2), sample(name)], gangs(), "--drain=rack=r0", "--seed=1")

    assert outcome["evictions"]
    assert len(placed(outcome)) == PODS[name]
    assert all(int(pod["node"][1:]) % 2 for pod in outcome["pods"].values())


@pytest.mark.parametrize(
    ("policy", "lost", "restarted"),
    [
        (None, "llm-0-1", {"llm-0", "llm-0-2"}),
        ("None", "llm-0-1", set()),
        ("None", "llm-0", {"llm-0-1", "llm-0-2"}),
    ],
)
def test_a_group_restarts_as_its_policy_says(simulate, settled, gangs, policy, lost, restarted):
    objects = settled(*nodes(7), sample("llm", leaderWorkerTemplate={"restartPolicy": policy}))
    node = objects["Pod", lost]["spec"]["nodeName"]

    outcome = simulate(list(objects.values()), gangs(), f"--drain={node}", "--fail-on-pending")

    reasons = {each["name"]: each["reason"] for each in outcome["evictions"]}
    assert reasons == {lost: "Drained"} | dict.fromkeys(restarted, "Restarted")


@pytest.mark.parametrize("name", ["set", "torch", "mpi", "ray", "vc"])
@pytest.mark.parametrize("room", ["enough", "too little"])
def test_a_drained_gang_moves_to_one_rack_or_waits(simulate, settled, gangs, name, room):
    workload, size = sample(name), PODS[name]
    workload["metadata"]["annotations"] = {"pyscheduler.io/required-topology": "rack"}
    sizes = {"a": size - 1, "b": size - (room == "too little"), "c": size - 1}
    others = [
        make_node(f"{rack}{n}", cpu=1, labels={"rack": rack})
        for rack in sizes
        for n in range(sizes[rack])
    ]
    objects = [*settled(*nodes(size), workload).values(), *others]

    outcome = simulate(objects, gangs(), "--drain=rack=r0")

    racks = [pod["node"] and pod["node"][0] for pod in outcome["pods"].values()]
    assert racks == ["b" if room == "enough" else None] * size


@each_kind
def test_fit_counts_whole_copies(simulate, settled, gangs, name):
    objects = list(settled(*nodes(3 * PODS[name] + 2), sample(name)).values())

    for options in ([], [gangs()]):
        fit = simulate(objects, f"--fit={name}", *options)["fit"]
        assert (fit["copies"], len(fit["nodes"])) == (2, 2 * PODS[name])


def test_fit_counts_whole_gangs_of_a_job(simulate, gangs):
    inferred = batch_job("job", parallelism=3, suspend=True)
    stated = batch_job("job", {"pyscheduler.io/gang-size": "3"}, parallelism=3, suspend=True)

    assert simulate([*nodes(7), inferred], "--fit=job")["fit"]["copies"] == 7
    assert simulate([*nodes(7), inferred], "--fit=job", gangs())["fit"]["copies"] == 2
    assert simulate([*nodes(7), stated], "--fit=job", gangs(inferGangs=False))["fit"]["copies"] == 2


def test_fit_does_not_guess_between_two_kinds_of_job(invoke):
    result = invoke("-f", "-", "--fit=vc", stdin=json.dumps([batch_job("vc"), sample("vc")]))
    assert "names a Job and a Volcano Job" in result.stderr


def test_a_run_of_a_cron_job_is_a_gang(simulate, gangs):
    job = batch_job("nightly", parallelism=3)
    cron_job = job | {"kind": "CronJob", "spec": {"jobTemplate": {"spec": job["spec"]}}}

    assert [len(placed(simulate([*nodes(n), cron_job], gangs()))) for n in (2, 3)] == [0, 3]


@pytest.mark.parametrize("key", ["gang-size", "required-topology", "preferred-topology"])
def test_a_note_names_the_plugin_that_an_annotation_needs(simulate, gangs, key):
    objects = [*nodes(2), batch_job("job", {f"pyscheduler.io/{key}": "2"}, parallelism=2)]

    (note,) = simulate(objects)["notes"]
    assert note.endswith(
        "one by one, as their profile does not enable Coscheduling: Job default/job."
    )
    assert simulate(objects, gangs())["notes"] == []


def test_fit_says_too_that_an_annotation_needs_the_plugin(simulate, gangs, tmp_path):
    job = batch_job("job", {"pyscheduler.io/gang-size": "2"}, parallelism=2)
    (path := tmp_path / "job.json").write_text(json.dumps(job))

    for outcome in simulate(nodes(2), f"--fit={path}"), simulate([*nodes(2), job], "--fit=job"):
        (note,) = outcome["notes"]
        assert note.endswith("does not enable Coscheduling: Job default/job.")
    assert simulate(nodes(2), f"--fit={path}", gangs())["notes"] == []


@pytest.mark.parametrize(
    ("name", "key", "infers", "is_read"),
    [
        ("job", "gang-size", True, False),
        ("job", "required-topology", False, False),
        ("job", "required-topology", True, True),
        ("llm", "preferred-topology", False, False),
        ("vc", "required-topology", False, True),
    ],
)
def test_a_note_names_an_annotation_that_belongs_on_the_template(
    simulate, gangs, name, key, infers, is_read
):
    workload = batch_job(name) if name == "job" else sample(name)
    workload["metadata"]["annotations"] = {f"pyscheduler.io/{key}": "2"}

    notes = simulate([*nodes(6), workload], gangs(inferGangs=infers))["notes"]

    expected = (
        f"The annotation pyscheduler.io/{key} has no effect on these, since it belongs on their "
        f"pod template: {workload['kind']} default/{name}."
    )
    assert [each for each in notes if "no effect" in each] == ([] if is_read else [expected])


@pytest.mark.parametrize(
    ("size", "spec", "warnings"),
    [("2", {}, 1), ("1", {}, 0), ("2", {"podManagementPolicy": "Parallel"}, 0)],
)
def test_a_stateful_set_that_is_a_gang_must_be_parallel(simulate, gangs, size, spec, warnings):
    workload = batch_job("db", {"pyscheduler.io/gang-size": size}, replicas=2, **spec)
    workload |= {"apiVersion": "apps/v1", "kind": "StatefulSet"}

    notes = simulate([*nodes(2), workload], gangs())["notes"]

    assert [each.endswith("Parallel: StatefulSet default/db.") for each in notes] == [
        True
    ] * warnings


def test_a_name_that_another_workload_has_is_reported(simulate):
    outcome = simulate([*nodes(4), batch_job("mpi-launcher"), sample("mpi")])

    (message,) = next(e["pending"] for e in outcome["workloads"] if e["kind"] == "MPIJob")
    assert message == 'its Job cannot be made, as another is named "mpi-launcher"'


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("    replicas: 2\n    template", "    replicas: 999999\n    template",
         ":5: spec: it makes 1,999,999 pods"),
        ("- name: workers", "- name: driver", ':5: spec: the name "driver" is used 2 times'),
        ("- name: workers", "- dependsOn: [{name: workers}]\n    name: workers",
         "depends on itself"),
        ("size: 3", "size: 0", ":31: spec.leaderWorkerTemplate.size: expected a whole number >= 1"),
        ("      replicas: 3", "      replicas: many",
         ":47: spec.pytorchReplicaSpecs.Worker.replicas: expected a whole number"),
        ("      replicas: 2\n      template", "      replicas: 1000000\n      template",
         "it makes 1,000,001 pods"),
        ("    Launcher:", "    Lancher:", "spec.mpiReplicaSpecs: object contains unknown field"),
        ("image: ray, resources", "image: ray, resorces", 'did you mean "resources"?'),
        ("image: mpi,", "ports: [{containerPort: x}],", ".containers[0].ports[0].containerPort: "),
        ("  tasks:", "  minAvailable: 5\n  tasks:", "minAvailable is 5, but it has 4 replicas"),
        ("  tasks:", "  networkTopology: hard\n  tasks:", "networkTopology: expected a mapping"),
    ],
)  # fmt: skip
def test_a_bad_one_is_refused_at_its_field(invoke, old, new, error):
    result = invoke("-f", "-", stdin=FILE.read_text().replace(old, new, 1))

    assert result.exit_code == 1
    assert error in result.stderr


def test_a_bad_one_from_a_cluster_does_not_stop_the_run(invoke):
    odd = merged(sample("llm", replicas=2**31 - 1), {"metadata": {"uid": "u"}})
    result = invoke("-f", "-", stdin=json.dumps([*nodes(4), odd, sample("torch")]))

    assert "spec.replicas: expected" in result.stderr
    assert "LeaderWorkerSet default/llm is left out" in result.stderr
    assert "4 pods placed" in result.stdout


def test_a_snapshot_drops_operators_secrets_and_keeps_the_rest():
    secret = [{"name": "TOKEN", "value": "hunter2"}]
    ray = sample("ray", autoscalerOptions={"env": secret}, gcsFaultToleranceOptions={"a": secret})
    ray["spec"]["headGroupSpec"]["rayStartParams"] = {"redis-password": "hunter2"}
    ray["spec"]["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]["env"] = secret
    objects = [ray, sample("vc", plugins={"ssh": ["--ssh-private-key=hunter2"]}), sample("set")]

    scrub(objects)
    scrub_operated(objects)

    assert objects == [sample("ray", autoscalerOptions={}), sample("vc"), sample("set")]


def test_a_snapshot_keeps_the_succeeded_pods_that_a_live_gang_counts(settled):
    pods = [e for e in settled(sample("torch"), sample("mpi")).values() if e["kind"] == "Pod"]
    for pod in pods[1:]:
        pod["status"] = {"phase": "Succeeded"}

    assert [each["metadata"]["name"][:5] for each in without_irrelevant(pods)] == ["torch"] * 4
