import json
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta

import pytest

from pyscheduler.config import ConfigError
from pyscheduler.plugins import LoadVariationRiskBalancing, TargetLoadPacking
from pyscheduler.testing import make_node, make_pod
from pyscheduler.testing.certificates import write_loopback_certificate
from tests.support.load import serving

PACKING, RISK = TargetLoadPacking.name, LoadVariationRiskBalancing.name


@pytest.fixture
def start(pyscheduler_in_process):
    def start(plugin, nodes="ab", **args):
        profile = {
            "plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": plugin}]}},
            "pluginConfig": [{"name": plugin, "args": args}],
        }
        scheduler = pyscheduler_in_process(config={"profiles": [profile]})
        scheduler.add(*(make_node(name, cpu=10, memory="10Gi") for name in nodes))
        return scheduler

    return start


def usage(node, cpu, memory="0", at=None):
    return {
        "apiVersion": "metrics.k8s.io/v1beta1",
        "kind": "NodeMetrics",
        "metadata": {"name": node},
        "timestamp": at and at.isoformat(),
        "usage": {"cpu": str(cpu)} | ({"memory": memory} if memory else {}),
    }


def scores(scheduler, plugin, **fields):
    """Of a pod that is then taken away. By default it is assumed to use one CPU of the ten."""
    scheduler.add(make_pod("probe", **fields))
    scheduler.delete("Pod", "probe")
    return scheduler.attempts("probe")[-1].scores[plugin]


def test_packing_climbs_to_the_target_and_then_falls(start):
    scheduler = start(PACKING, "abcdef")
    scheduler.add(*map(usage, "abcde", [0, 3, 3.3, 6, 9.5]))
    assert scores(scheduler, PACKING) == {"a": 55, "b": 100, "c": 38, "d": 20, "e": 0, "f": 0}


def test_a_pod_is_assumed_to_use_its_limit_or_more_than_its_request(start):
    scheduler = start(PACKING)
    scheduler.add(usage("a", 0))
    assert scores(scheduler, PACKING, resources={"cpu": 2})["a"] == 40 + 30
    assert scores(scheduler, PACKING, cpu=2)["a"] == 40 + 45


def test_load_is_a_share_of_capacity_not_of_allocatable(start):
    scheduler = start(PACKING)
    scheduler.patch("Node", "a", {"status": {"capacity": {"cpu": "20"}}})
    scheduler.add(usage("a", 3), usage("b", 3))
    assert scores(scheduler, PACKING) == {"a": 70, "b": 100}


@pytest.mark.parametrize("plugin", [PACKING, RISK])
def test_a_burst_avoids_the_hot_node_and_shares_the_idle_ones(start, plugin):
    scheduler = start(plugin, "abc")
    scheduler.add(usage("a", 9), usage("b", 0), usage("c", 0))
    scheduler.add(*(make_pod(f"p{n}", resources={"cpu": 1}) for n in range(8)))
    assert Counter(scheduler.node_of(f"p{n}") for n in range(8)) == {"b": 4, "c": 4}


def test_a_pod_is_added_until_a_reading_is_a_minute_later_than_its_start(start):
    scheduler = start(PACKING)
    status = {"phase": "Running", "startTime": scheduler.now().isoformat()}
    scheduler.add(make_pod("new", node="a") | {"status": status}, usage("a", 0))
    assert scores(scheduler, PACKING)["a"] == 70
    scheduler.advance(91)
    assert scores(scheduler, PACKING)["a"] == 55


@pytest.mark.parametrize("plugin", [PACKING, RISK])
def test_a_reading_that_is_not_renewed_expires(start, plugin):
    scheduler = start(plugin)
    scheduler.add(usage("a", 0, at=scheduler.now()), usage("b", 5))
    assert scores(scheduler, plugin)["a"] > 50
    scheduler.advance(181)
    later = scores(scheduler, plugin)
    assert later["a"] == 0 < later["b"]
    assert scheduler.metric("scheduler_load_measured_nodes") == 1


def test_a_snapshot_is_judged_by_its_own_clock(start):
    scheduler = start(PACKING, "abc")
    then = scheduler.now() + timedelta(days=400)
    scheduler.add(*(usage(n, 0, at=then) for n in "ab"), usage("c", 0, at=then - timedelta(1)))
    assert scores(scheduler, PACKING) == {"a": 55, "b": 55, "c": 0}


def test_risk_is_that_of_the_worse_resource(start):
    scheduler = start(RISK, "abc")
    scheduler.add(usage("a", 3, "1Gi"), usage("b", 1, "8Gi"), usage("c", 0, memory=None))
    assert scores(scheduler, RISK, cpu=1) == {"a": 80, "b": 60, "c": 0}


def test_deviation_from_a_load_watcher_adds_risk(start):
    def host(mean, deviation):
        values = {"AVG": mean, "STD": deviation}
        return {"metrics": [{"type": "CPU", "operator": o, "value": v} for o, v in values.items()]}

    hosts = {"a": host(20, 0), "b": host(20, 4), "c": host(-1, 0)}
    reply = json.dumps({"window": {"end": 2e9}, "data": {"NodeMetricsMap": hosts}})
    with serving(lambda request: (200 if request.path == "/watcher" else 404, reply)) as port:
        args = {"safeVarianceMargin": 2, "safeVarianceSensitivity": 2}
        scheduler = start(RISK, "abc", watcherAddress=f"http://127.0.0.1:{port}", **args)
        assert scores(scheduler, RISK) == {"a": 90, "b": 70, "c": 0}


@contextmanager
def source(kind, load):
    """The args for a source that gives these shares of CPU, by its own names for the nodes."""

    def answer(request):
        if kind == "load-watcher":
            cpu = {"type": "CPU", "operator": "AVG"}
            hosts = {name: {"metrics": [cpu | {"value": 100 * v}]} for name, v in load.items()}
            return 200, json.dumps({"window": {"end": 2e9}, "data": {"NodeMetricsMap": hosts}})
        values = dict.fromkeys(load, 2e9) if "timestamp" in request.path else load
        result = [{"metric": {"instance": k}, "value": [2e9, str(v)]} for k, v in values.items()]
        return 200, json.dumps({"status": "success", "data": {"result": result}})

    with serving(answer) as port:
        address = f"http://127.0.0.1:{port}"
        provider = {"metricProvider": {"type": kind, "address": address}}
        yield {"watcherAddress": address} if kind == "load-watcher" else provider


def set_addresses(scheduler, node, **by_type):
    addresses = [{"type": kind, "address": address} for kind, address in by_type.items()]
    scheduler.patch("Node", node, {"status": {"addresses": addresses}})


@pytest.mark.parametrize("kind", ["Prometheus", "load-watcher"])
def test_a_node_is_found_by_its_name_or_any_of_its_addresses(start, kind):
    nodes = {
        "a": ("a:9100", {}),
        "b": ("192.0.2.1:9100", {"InternalIP": "192.0.2.1"}),
        "c": ("192.0.2.2", {"InternalIP": "2001:db8::9", "ExternalIP": "192.0.2.2"}),
        "d": ("[2001:db8::1]:9100", {"InternalIP": "2001:DB8:0::1"}),
        "e": ("2001:db8::2", {"InternalIP": "2001:db8::2"}),
        "f": ("Host-F.example.test.:9100", {"InternalDNS": "host-f.example.test"}),
        "g": ("host-g", {"Hostname": "host-g"}),
    }
    load = {target: 0.02 * number for number, (target, _) in enumerate(nodes.values())}
    with source(kind, load) as args:
        scheduler = start(PACKING, nodes, **args)
        for name, (_, addresses) in nodes.items():
            set_addresses(scheduler, name, **addresses)

        assert scores(scheduler, PACKING) == dict(zip(nodes, range(55, 76, 3), strict=True))


def test_a_reading_follows_its_address_but_never_another_node_s_name(start):
    with source("Prometheus", {"a:9100": 0, "192.0.2.1:9100": 0.3}) as args:
        scheduler = start(PACKING, "abc", **args)
        set_addresses(scheduler, "a", InternalIP="192.0.2.9")
        set_addresses(scheduler, "b", InternalIP="192.0.2.1")
        set_addresses(scheduler, "c", Hostname="a")
        assert scores(scheduler, PACKING) == {"a": 55, "b": 100, "c": 0}

        set_addresses(scheduler, "b", InternalIP="192.0.2.2")
        set_addresses(scheduler, "c", InternalIP="192.0.2.1")
        scheduler.advance(31)
        assert scores(scheduler, PACKING) == {"a": 55, "b": 0, "c": 100}


@pytest.mark.parametrize("trust", [None, "caFile", "insecureSkipVerify"])
def test_the_token_goes_only_to_a_trusted_server(start, tmp_path, capfd, trust):
    files, seen = (tmp_path / "crt", tmp_path / "key"), set()
    write_loopback_certificate(*files)

    def answer(request):
        seen.add(request.headers["Authorization"])
        return 200, "not JSON"

    with serving(answer, files) as port:
        provider = {"type": "Prometheus", "address": f"https://127.0.0.1:{port}", "token": "s3cret"}
        provider |= {trust: str(files[0]) if trust == "caFile" else True} if trust else {}
        scheduler = start(PACKING, metricProvider=provider)
        assert scores(scheduler, PACKING) == {"a": 0, "b": 0}
    assert seen == ({"Bearer s3cret"} if trust else set())
    assert scheduler.metric("scheduler_load_fetch_failures_total") == 1
    assert "s3cret" not in "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ({"metricProvider": {"type": "SignalFx"}}, "set watcherAddress"),
        ({"metricProvider": {"address": "127.0.0.1:9090"}}, "address: must be an http"),
        ({"metricProvider": {"token": "two\nlines"}}, "token: must be one word"),
        ({"defaultRequestsMultiplier": "nan"}, "must be a number"),
        ({"defaultRequests": {"cpu": "lots"}}, "is not a quantity"),
        ({"targetUtilization": 101}, "targetUtilization"),
        ({"window": "0s"}, "window: must be at least 1s"),
        ({"refreshInterval": "5m"}, "maxAge: must be longer"),
    ],
)
def test_bad_args_are_named(start, args, complaint):
    with pytest.raises(ConfigError, match=complaint):
        start(PACKING, **args)
