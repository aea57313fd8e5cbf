"""The real kube-scheduler and pyscheduler read the same configuration files alike."""

import json
import random
import re
import socket
import subprocess

import pytest

from pyscheduler.config import POINTS, Catalog, ConfigError, PluginSpec, parse
from pyscheduler.engine.profile import registry
from pyscheduler.plugins import BUILT_IN, default_plugins
from pyscheduler.testing.binaries import find_binaries

HEADER = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    """Gives kube-scheduler's (name, weight) list at each point, or None if it refuses the file."""
    directory = tmp_path_factory.mktemp("config")
    binary = find_binaries().path("kube-scheduler")

    def run(body):
        (directory / "config.yaml").write_text(HEADER + body)
        flags = ["--config=config.yaml", "--write-config-to=out.yaml", "--secure-port=0", "-v=10"]
        result = subprocess.run(
            [binary, *flags, f"--master=http://127.0.0.1:{closed.getsockname()[1]}"],
            cwd=directory,
            env={},
            capture_output=True,
            text=True,
            timeout=60,
        )
        if result.returncode:
            assert '"command failed"' in result.stderr
            return None
        logged = json.loads(re.search(r'with those plugins" Plugins=(.*)', result.stderr)[1])
        enabled = {point: logged[point[0].upper() + point[1:]]["Enabled"] for point in POINTS}
        return {
            point: [(plugin["Name"], plugin["Weight"]) for plugin in plugins or ()]
            for point, plugins in enabled.items()
        }

    # It builds its profiles and exits without needing an answer from the API server.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield run


def ours(body, catalog):
    try:
        profile = parse(HEADER + body, "config.yaml", catalog).profiles[0]
    except ConfigError:
        return None
    return {
        point: [(name, profile.weights[name] if point == "score" else 0) for name in names]
        for point, names in profile.plugins.items()
    }


UPSTREAM_ORDER = """SchedulingGates PrioritySort NodeUnschedulable NodeName TaintToleration
    NodeAffinity NodePorts NodeResourcesFit VolumeRestrictions NodeVolumeLimits VolumeBinding
    VolumeZone PodTopologySpread InterPodAffinity DynamicResources DefaultPreemption
    NodeResourcesBalancedAllocation ImageLocality DefaultBinder"""


def random_plugins(rng, catalog):
    def some(names):
        return rng.sample(names, min(len(names), rng.randint(0, 3)))

    plugins = {}
    for point in rng.sample(["multiPoint", "preFilter", "filter", "preScore", "score"], 3):
        names = [n for n, spec in catalog.plugins.items() if point in ("multiPoint", *spec.points)]
        enabled = some(names)
        disabled = some([*names, *enabled, "*", "*"])
        if point == "multiPoint" and "*" in disabled:
            enabled = list(dict.fromkeys([*enabled, "PrioritySort", "DefaultBinder"]))
        plugins[point] = {
            "enabled": [{"name": name, "weight": rng.choice([0, 4, 7])} for name in enabled],
            "disabled": [{"name": name} for name in disabled],
        }
    return plugins


def test_random_profiles_merge_to_the_same_order_and_weights(upstream):
    defaults = upstream("")
    names = UPSTREAM_ORDER.split()
    catalog = Catalog(
        {n: PluginSpec(frozenset(p for p in POINTS if n in dict(defaults[p]))) for n in names},
        lambda _: [(name, dict(defaults["score"]).get(name, 0)) for name in names],
    )
    rng = random.Random(1)
    accepted = 0
    for _ in range(60):
        body = f"profiles: [{json.dumps({'plugins': random_plugins(rng, catalog)})}]"
        expected = upstream(body)
        assert ours(body, catalog) == expected, body
        accepted += expected is not None
    assert accepted > 40


def plugins(text):
    return f"profiles: [{{plugins: {{{text}}}}}]"


def args(name, text):
    return f"profiles: [{{pluginConfig: [{{name: {name}, args: {{{text}}}}}]}}]"


def strategy(text):
    return args("NodeResourcesFit", f"scoringStrategy: {{{text}}}")


def shape(*points):
    listed = json.dumps([{"utilization": used, "score": score} for used, score in points])
    return strategy(
        f"type: RequestedToCapacityRatio, requestedToCapacityRatio: {{shape: {listed}}}"
    )


def added_affinity(expression):
    terms = f"{{nodeSelectorTerms: [{{matchExpressions: [{{{expression}}}]}}]}}"
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    return args("NodeAffinity", f"addedAffinity: {{{required}: {terms}}}")


ACCEPTED = [
    "profiles: [null]",
    "parallelism: 2.0\nenableProfiling: no",
    "leaderElection: {leaseDuration: 0s}",
    "leaderElection: {leaderElect: false, resourceLock: endpoints}",
    "clientConnection: {qps: -1}",
    "extenders: [{managedResources: [{name: a.io/b, ignoredByScheduler: true}]}]",
    plugins("score: {disabled: [{name: Unknown}]}"),
    plugins("preScore: {enabled: [{name: TaintToleration}, {name: NodeResourcesFit}]}"),
    args("Unknown", "a: 1"),
    args("NodeName", "a: 1, kind: Other"),
    args("NodeResourcesFit", "kind: NodeResourcesFitArgs, ignoredResourceGroups: [a.io]"),
    args("NodeResourcesBalancedAllocation", "resources: [{name: cpu}]"),
    strategy("type: MostAllocated, resources: [{name: cpu, weight: 0}]"),
    shape((0, 0), (100, 10)),
    added_affinity("key: a, operator: Gt, values: ['1']"),
]
REFUSED = [
    "metadata: {name: a}",
    "parallelism: 0",
    "percentageOfNodesToScore: 101",
    "podInitialBackoffSeconds: 0",
    "podMaxBackoffSeconds: 0",
    "parallelism: 1\nparallelism: 2",
    "clientConnection: {burst: -1}",
    "leaderElection: {leaseDuration: 10s}",
    "leaderElection: {leaseDuration: 20}",
    "leaderElection: {resourceLock: endpoints}",
    "profiles: [{schedulerName: ''}]",
    "profiles: [{schedulerName: a}, {}]",
    "profiles: [{schedulerName: a}, {schedulerName: a}]",
    "profiles: [{pluginConfig: [{name: A}, {name: A}]}]",
    "extenders: [{ignoreWithoutName: true}]",
    "extenders: [{managedResources: [{name: cpu}]}]",
    "extenders: [{managedResources: [{name: a.io/b}, {name: a.io/b}]}]",
    "extenders: [{tlsConfig: {insecure: true, caData: YQ==}}]",
    plugins("score: {enabled: [{name: Unknown}]}"),
    plugins("score: {enabled: [{name: NodeName}]}"),
    plugins("score: {enabled: [{name: NodeAffinity, weight: -1}]}"),
    plugins("multiPoint: {enabled: [{name: NodeName}, {name: NodeName}]}"),
    plugins("queueSort: {disabled: [{name: '*'}]}"),
    plugins("bind: {disabled: [{name: DefaultBinder}]}"),
    args("NodeResourcesFit", "kind: Other"),
    args("NodeResourcesFit", "other: 1"),
    args("NodeResourcesFit", "ignoredResources: ['a b']"),
    args("NodeResourcesFit", "ignoredResourceGroups: [a.io/b]"),
    args("NodeResourcesBalancedAllocation", "resources: [{name: cpu, weight: 2}]"),
    args("NodeResourcesBalancedAllocation", "resources: [{name: cpu}, {name: cpu}]"),
    strategy(""),
    strategy("type: MostAllocated, resources: [{name: cpu, weight: 101}]"),
    shape(),
    shape((50, 0), (50, 10)),
    shape((0, 11)),
    added_affinity("key: a, operator: Near"),
    added_affinity("key: a, operator: In"),
]


@pytest.mark.parametrize("body", ACCEPTED + REFUSED)
def test_both_accept_or_both_refuse(upstream, body):
    catalog = registry.catalog(BUILT_IN, default_plugins)
    verdicts = upstream(body) is not None, ours(body, catalog) is not None
    assert verdicts == (body in ACCEPTED, body in ACCEPTED)
