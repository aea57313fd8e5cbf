"""Operators' workloads in `snapshot` and `--from-cluster`, on an API server that stores them."""

import json
import subprocess
import sys
from pathlib import Path

import yaml

from pyscheduler.testing.builders import make_node, make_pod
from tests.support.crds import crd

SAMPLES = Path(__file__).parents[1] / "unit" / "simulate" / "operators.yaml"
CRD = crd("ray.io/v1", "RayCluster", "rayclusters")


def test_a_stored_workload_makes_what_it_lacks_and_an_odd_one_is_left_out(cluster, proxy):
    def pyscheduler(*args, stdin=None):
        command = [sys.executable, "-m", "pyscheduler", *args]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True)

    ray = next(e for e in yaml.safe_load_all(SAMPLES.read_text()) if e["kind"] == "RayCluster")
    ray["spec"]["headGroupSpec"]["rayStartParams"] = {"redis-password": "hunter2"}
    odd = ray | {"metadata": {"name": "odd"}, "spec": {"headGroupSpec": 7}}
    cluster.kubectl("create", "-f", "-", stdin=json.dumps(CRD))
    cluster.kubectl("wait", "--for=condition=Established", "crd/rayclusters.ray.io")
    try:
        for each in (ray, odd):
            path = "/apis/ray.io/v1/namespaces/default/rayclusters"
            cluster.kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(each))
        head = make_pod("ray-head-x7k2p", node="one", labels={"ray.io/group": "headgroup"})
        owner = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": "ray", "uid": "u"}
        head["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        cluster.client.create_all([make_node("one"), head])

        snapshot = pyscheduler("snapshot", "--kubeconfig", proxy.kubeconfig)
        outcome = pyscheduler("simulate", "-f", "-", "-o", "json", stdin=snapshot.stdout)
        proxy.on("GET", "rayclusters", times=None).respond(403)
        forbidden = pyscheduler("simulate", "--from-cluster", "--kubeconfig", proxy.kubeconfig)
    finally:
        cluster.kubectl("delete", "crd/rayclusters.ray.io")

    assert "hunter2" not in snapshot.stdout
    assert "RayCluster default/odd is left out" in snapshot.stderr
    (workload,) = json.loads(outcome.stdout)["workloads"]
    assert (workload["kind"], workload["nodes"]) == ("RayCluster", {"one": 4})
    assert forbidden.stderr == ""
