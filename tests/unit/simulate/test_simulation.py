import json
import os
import subprocess
import sys

import pytest

from pyscheduler.framework import ApiObject, Resource
from pyscheduler.offline.world.memory_cluster import MemoryCluster
from pyscheduler.testing.builders import make_node, make_pod
from tests.support.extenders import ExtenderServer
from tests.support.resize import swapping

PLUGINS = """
import asyncio
from pyscheduler.framework import Plugin, Status

class Trouble(Plugin):
    is_open = False

    def pre_filter(self, state, pod):
        if pod.name == "broken":
            raise RuntimeError("always")
        if pod.name == "late" and not self.is_open:
            self.handle.spawn(self._open_later(pod))
            return Status.unresolvable("too early")

    async def _open_later(self, pod):
        await asyncio.sleep(1800)
        self.is_open = True
        self.handle.activate([pod])

    def permit(self, state, pod, node_name):
        if pod.name == "waiting":
            return Status.wait(600)
"""


def manifest(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def workload(kind, name, cpu=1, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": make_pod("", cpu=cpu)["spec"]}
    spec |= {"selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("batch/v1" if kind == "Job" else "apps/v1", kind, name, spec=spec)


def nodes_of(outcome):
    return {name: pod["node"] for name, pod in outcome["pods"].items()}


@pytest.fixture
def config(tmp_path):
    def config(**fields):
        path = tmp_path / "config.json"
        header = {"apiVersion": "kubescheduler.config.k8s.io/v1"}
        path.write_text(json.dumps(header | {"kind": "KubeSchedulerConfiguration"} | fields))
        return path

    return config


def test_a_workload_makes_only_the_pods_that_it_lacks(simulate):
    running = make_pod("web-abc-x", node="one", labels={"app": "web", "pod-template-hash": "abc"})
    owner = {"kind": "ReplicaSet", "name": "web-abc", "controller": True}
    running["metadata"]["ownerReferences"] = [owner]
    job = workload("Job", "job", 0, parallelism=5, completions=7) | {"status": {"succeeded": 5}}
    outcome = simulate([make_node("one"), running, workload("Deployment", "web", replicas=3), job])

    assert {each["name"]: each["nodes"] for each in outcome["workloads"]} == {
        "web": {"one": 2},
        "job": {"one": 2},
    }


def cron_job(cpu=1, **spec):
    job = {"spec": {"template": workload("Job", "nightly", cpu)["spec"]["template"], **spec}}
    return manifest("batch/v1", "CronJob", "nightly", spec={"jobTemplate": job})


def test_a_new_cron_job_counts_as_one_run_of_its_job(simulate, invoke):
    outcome = simulate([make_node("one"), cron_job(parallelism=3, completions=2)], "--fit=nightly")
    too_large = json.dumps([make_node("one"), cron_job(cpu=500)])

    assert [(each["kind"], each["nodes"]) for each in outcome["workloads"]] == [
        ("CronJob", {"one": 2})
    ]
    assert (outcome["fit"]["copies"], outcome["notes"]) == (2, [])
    assert invoke("-f", "-", "--fail-on-pending", stdin=too_large).exit_code == 3


def test_a_cron_job_from_a_cluster_runs_only_the_jobs_that_it_has(simulate):
    stored, run = cron_job(), workload("Job", "nightly-1")
    stored["metadata"]["uid"] = "u"
    owner = {"kind": "CronJob", "name": "nightly", "uid": "u", "controller": True}
    run["metadata"] |= {"uid": "v", "ownerReferences": [owner]}

    outcome = simulate([make_node("one"), stored, run], "--fit=nightly")

    assert (list(outcome["pods"]), outcome["fit"]["copies"]) == (["nightly-1-0"], 3)
    assert outcome["notes"][0].endswith("(--fit tries a run's pods): CronJob default/nightly.")


def test_a_bad_cron_job_is_refused_at_its_field(invoke):
    bad = cron_job()
    bad["spec"]["jobTemplate"]["spec"]["template"]["spec"]["priority"] = 2**40

    stderr = invoke("-f", "-", stdin=json.dumps(bad)).stderr
    assert "spec.jobTemplate.spec.template.spec.priority: expected" in stderr


def test_workloads_that_want_no_pods_are_named(simulate):
    paused = cron_job()
    paused["spec"]["suspend"] = True
    idle = [paused, workload("Job", "a", suspend=True), workload("Deployment", "b", replicas=0)]

    outcome = simulate([make_node("one"), *idle], "--fail-on-pending")

    assert not outcome["pods"]
    assert outcome["notes"] == [
        "Suspended or scaled to zero, so with no pods: "
        "CronJob default/nightly, Job default/a, Deployment default/b."
    ]


TEMPLATE = {"template": {"spec": make_pod("")["spec"]}}


@pytest.mark.parametrize(
    ("api_version", "kind", "spec"),
    [
        ("argoproj.io/v1alpha1", "Rollout", TEMPLATE),
        ("argoproj.io/v1alpha1", "Workflow", {"templates": [{"container": {"image": "a"}}]}),
        ("serving.knative.dev/v1", "Service", TEMPLATE),
        ("ray.io/v1", "RayService", {"rayClusterConfig": {"workerGroupSpecs": [TEMPLATE]}}),
        ("batch.example.com/v1alpha1", "Job", {"tasks": [TEMPLATE]}),
        ("trainer.kubeflow.org/v1alpha1", "TrainJob", {"runtimeRef": {"name": "torch"}}),
        ("apps/v2", "Deployment", TEMPLATE),
        ("v2", "Pod", make_pod("")["spec"]),
    ],
)
def test_a_workload_that_was_skipped_fails_the_run(invoke, api_version, kind, spec):
    objects = [make_node("one"), manifest(api_version, kind, "app", spec=spec)]

    def run(*args):
        return invoke("-f", "-", "-n", "team", *args, stdin=json.dumps(objects))

    result = run("--fail-on-pending", "-o", "json")
    assert (result.exit_code, "of 1 workload were not simulated" in result.stderr) == (3, True)
    assert json.loads(result.stdout)["skippedWorkloads"] == [
        {"apiVersion": api_version, "kind": kind, "namespace": "team", "name": "app"}
    ]
    plain = run()
    assert (plain.exit_code, f"not simulated: {kind} team/app." in plain.stdout) == (0, True)
    objects[1]["metadata"]["uid"] = "from-a-cluster"
    assert run("--fail-on-pending").exit_code == 0


def test_what_only_describes_pods_is_no_workload(simulate):
    schema = {"properties": {"containers": {"type": "array"}}}
    objects = [
        manifest("kyverno.io/v1", "ClusterPolicy", "a", spec={"rules": [{"pattern": TEMPLATE}]}),
        manifest("trainer.kubeflow.org/v1alpha1", "TrainingRuntime", "a", spec=TEMPLATE),
        manifest("v1", "PodTemplate", "a", **TEMPLATE),
        manifest("metrics.k8s.io/v1beta1", "PodMetrics", "a", containers=[{"name": "a"}]),
        manifest("example.com/v1", "Schema", "a", spec=schema),
    ]

    assert simulate([make_node("one"), *objects], "--fail-on-pending")["skippedWorkloads"] == []


def test_defaults_come_from_limit_ranges_and_classes(simulate):
    limits = {"limits": [{"type": "Container", "default": {"cpu": 2}, "max": {"cpu": 3}}]}
    outcome = simulate(
        [
            make_node("one"),
            manifest("v1", "LimitRange", "limits", spec=limits),
            manifest("node.k8s.io/v1", "RuntimeClass", "vm", overhead={"podFixed": {"cpu": 0.5}}),
            make_pod("vm", runtimeClassName="vm", schedulerName="another"),
            make_pod("greedy", cpu=4),
            make_pod("classless", priorityClassName="absent"),
            make_pod("gated", schedulingGates=[{"name": "example.com/hold"}]),
        ]
    )

    assert outcome["resources"]["cpu"]["requested"] == 2500
    assert "above its limit" in outcome["pods"]["greedy"]["message"]
    assert 'no PriorityClass "absent"' in outcome["pods"]["classless"]["message"]
    assert "example.com/hold" in outcome["pods"]["gated"]["message"]


def test_victims_leave(simulate):
    outcome = simulate(
        [
            make_node("one"),
            manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=10),
            make_pod("low", cpu=3, node="one"),
            make_pod("high", cpu=3, priorityClassName="high"),
        ]
    )

    assert nodes_of(outcome) == {"high": "one"}
    assert [(each["name"], each["reason"]) for each in outcome["evictions"]] == [
        ("low", "Preempted")
    ]


@pytest.mark.parametrize("mode", ["Immediate", "WaitForFirstConsumer"])
def test_claims_are_bound_to_the_volumes_that_exist(simulate, mode):
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
    claim = {
        "metadata": {"name": "d"},
        "spec": common | {"resources": {"requests": {"storage": 1}}},
    }
    outcome = simulate(
        [
            make_node("one"),
            manifest("storage.k8s.io/v1", "StorageClass", "local", volumeBindingMode=mode),
            manifest("v1", "PersistentVolume", "only", spec=common | {"capacity": {"storage": 1}}),
            workload("StatefulSet", "db", replicas=2, volumeClaimTemplates=[claim]),
        ]
    )

    assert nodes_of(outcome) == {"db-0": "one", "db-1": None}


def test_time_passes_until_nothing_more_can_happen(simulate, config, tmp_path):
    (tmp_path / "trouble.py").write_text(PLUGINS)
    path = config(profiles=[{"plugins": {"multiPoint": {"enabled": [{"name": "Trouble"}]}}}])
    objects = [make_node("one"), *map(make_pod, ("broken", "late", "waiting"))]
    pods = simulate(objects, "--config", path, "--plugin-dir", tmp_path)["pods"]

    assert pods["late"]["node"] == "one"
    assert "always" in pods["broken"]["message"]
    assert "timeout after waiting 10m0s" in pods["waiting"]["message"]


def test_an_extender_filters_but_never_binds(simulate, config):
    with ExtenderServer(filter={"NodeNames": ["small"]}) as server:
        verbs = {"filterVerb": "filter", "bindVerb": "bind", "nodeCacheCapable": True}
        path = config(extenders=[{"urlPrefix": server.url, **verbs}])
        objects = [make_node("small"), make_node("large", cpu=64), make_pod("pod", cpu=3)]

        assert nodes_of(simulate(objects, "--config", path)) == {"pod": "small"}
        assert [called for called, _ in server.calls] == ["filter"]


def test_two_configurations_side_by_side(simulate, config):
    args = {"scoringStrategy": {"type": "MostAllocated"}}
    path = config(profiles=[{"pluginConfig": [{"name": "NodeResourcesFit", "args": args}]}])
    pods = [make_pod(f"pod-{number}", cpu=2, memory="8Gi") for number in range(2)]
    outcome = simulate([make_node("one"), make_node("two"), *pods], "--compare", path)

    assert sum(node["used"] for node in outcome["nodes"]) == 2
    assert sum(node["used"] for node in outcome["compared"]["nodes"]) == 1


def test_what_no_pod_could_use_is_stranded(simulate):
    gpu = "nvidia.com/gpu"
    objects = [make_node("one", resources={gpu: 4}), make_pod("pod", cpu=3, resources={gpu: 1})]
    resources = simulate(objects)["resources"]

    assert (resources["cpu"]["stranded"], resources[gpu]["stranded"]) == (1000, 3)


def test_names_are_shown_as_text_and_pending_pods_can_fail_the_run(invoke):
    objects = [make_node("[red]one\x1b[2J"), make_pod("pod", cpu=100)]
    result = invoke("-f", "-", "--fail-on-pending", stdin=json.dumps(objects))

    assert result.exit_code == 3
    assert "[red]one\\x1b[2J" in result.stdout
    assert "\x1b" not in result.stdout


def test_the_output_does_not_depend_on_hashing():
    command = [sys.executable, "-m", "pyscheduler", "simulate", "--example", "-o", "json"]
    command += ["--add-nodes", "a1=2", "--drain-zone", "zone-b", "--fit", "web"]
    first, second = (
        subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"
    )

    assert first == second


def test_groups_may_share_a_kind():
    cluster = MemoryCluster(clock=None)
    for group in ("a.example.com", "b.example.com"):
        cluster.put(manifest(f"{group}/v1", "PodGroup", "gang", spec=group))
    resource = Resource("a.example.com/v1", "PodGroup", "podgroups", ApiObject.from_json)
    cluster.remove("PodGroup", "", "gang", resource.group)

    assert [each["spec"] for each in cluster.objects("PodGroup")] == ["b.example.com"]


def test_daemons_run_where_a_taint_is_within_their_bound(simulate):
    daemons = workload("DaemonSet", "logs")
    toleration = {"key": "sla", "operator": "Lt", "value": "900"}
    daemons["spec"]["template"]["spec"]["tolerations"] = [toleration]

    outcome = simulate([*(make_node(f"n{n}", taints=[f"sla={n}"]) for n in (800, 950)), daemons])

    assert nodes_of(outcome) == {"logs-n800": "n800"}


@pytest.mark.parametrize(("version", "millicores"), [("1.36", 6000), ("1.37", 4000)])
def test_a_node_s_total_counts_a_resize_as_the_version_does(simulate, version, millicores):
    outcome = simulate([make_node("a", cpu=8), swapping()], "--kubernetes-version", version)

    assert outcome["nodes"][0]["requested"]["cpu"] == millicores


def test_daemons_whose_names_would_collide_are_both_made(simulate):
    daemon_sets = [workload("DaemonSet", name, cpu="1m") for name in ("logs", "logs-gpu")]

    outcome = simulate([make_node("one"), make_node("gpu-one"), *daemon_sets])

    assert [each["nodes"] for each in outcome["workloads"]] == [{"one": 1, "gpu-one": 1}] * 2


@pytest.mark.parametrize("option", ["--config", "--compare"])
def test_a_configuration_s_warnings_are_shown(invoke, tmp_path, option):
    (tmp_path / "config.yaml").write_text(
        "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
        "profiles: [{plugins: {score: {disabled: [{name: ImageLocalty}]}}}]"
    )

    assert (
        'did you mean "ImageLocality"'
        in invoke("--example", option, tmp_path / "config.yaml").stderr
    )


def test_a_name_to_fit_may_be_too_long_for_a_file(invoke):
    assert "no file, pod or workload is named" in invoke("--example", "--fit", "a" * 300).stderr


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("zz", 'is named "zz"'),
        ("default/zz", 'is named "default/zz"'),
        ("webb", 'did you mean "default/web"?'),
        ("team/webb", 'did you mean "team/web"?'),
        ("queue", 'did you mean "team/queue"?'),
    ],
)
def test_only_a_similar_name_is_suggested_to_fit(invoke, name, ending):
    more = json.dumps([make_pod(each, namespace="team") for each in ("web", "queue")])

    assert invoke("--example", "-f", "-", "--fit", name, stdin=more).stderr.endswith(f"{ending}\n")


@pytest.mark.parametrize(
    ("node", "ending"),
    [
        (make_node("one", zone="a"), "the zones are: a"),
        (make_node("one"), "no node has the label topology.kubernetes.io/zone"),
    ],
)
def test_an_unknown_zone_gets_the_known_ones_or_their_label(invoke, node, ending):
    result = invoke("-f", "-", "--drain-zone", "x", stdin=json.dumps(node))

    assert result.stderr.endswith(f'no node is in the zone "x"; {ending}\n')


def test_new_pods_join_the_newest_of_the_revisions_that_a_snapshot_makes_alike(simulate):
    deployment = workload("Deployment", "web", cpu="1m")
    template = deployment["spec"]["template"]
    owner = {"kind": "Deployment", "name": "web", "uid": "web", "controller": True}

    def replica_set(revision):
        labels = {"app": "web", "pod-template-hash": revision}
        spec = {"replicas": 0, "template": template | {"metadata": {"labels": labels}}}
        each = manifest("apps/v1", "ReplicaSet", f"web-{revision}", spec=spec)
        each["metadata"]["annotations"] = {"deployment.kubernetes.io/revision": revision}
        each["metadata"]["ownerReferences"] = [owner]
        return each

    outcome = simulate([make_node("one"), deployment, *map(replica_set, ("9", "10", "8"))])

    assert list(outcome["pods"]) == ["web-10-0"]
