"""Extenders over real sockets, and beside the real kube-scheduler."""

import json
import socket
import threading

import pytest

from pyscheduler.testing import make_node, make_pod, wait_for
from pyscheduler.testing.certificates import write_loopback_certificate
from tests.support.extenders import ALL_VERBS, HANG_UP, ExtenderServer, pass_all
from tests.support.proxy import FaultProxy
from tests.support.rules import priority_class


def status(scheduler, cluster):
    headers = {"Authorization": f"Bearer {cluster.token}"}
    response = scheduler.get("/scheduler/v1/extenders/status", headers)
    assert response.status == 200, response.data
    return json.loads(response.data)["extenders"]


def managing(resource):
    return {"managedResources": [{"name": resource, "ignoredByScheduler": True}]}


def bind(client, request):
    binding = {"metadata": {"name": request["PodName"]}, "target": {"name": request["Node"]}}
    client.post("Pod", request["PodName"], "binding", binding)


def comparable(value):
    """Without what Go's client drops from objects, and with nodes in one order."""
    if isinstance(value, list):
        return [comparable(each) for each in value]
    if not isinstance(value, dict):
        return value
    dropped = ("apiVersion", "kind", "managedFields") if {"spec", "uid"} & set(value) else ()
    result = {key: comparable(each) for key, each in value.items() if key not in dropped}
    if result.get("NodeNames"):
        result["NodeNames"].sort()
    if result.get("Nodes"):
        result["Nodes"]["items"].sort(key=lambda node: node["metadata"]["name"])
    return result


@pytest.mark.parametrize("node_cache_capable", [False, True])
def test_requests_are_those_of_kube_scheduler(cluster, client, start, node_cache_capable):
    if not client.find("PriorityClass", "urgent"):
        client.create(priority_class("urgent", 1000))
    client.create_all([make_node(name, zone="z", images={"app:1": 2**20}) for name in "ab"])
    client.create_all([make_pod(f"on-{name}", node=name, cpu=3, hostname="h") for name in "ab"])
    fits = client.create(make_pod("fits", cpu=1, annotations={"note": "<é>"}))
    client.create(make_pod("preempts", cpu=4, priorityClassName="urgent"))

    def requests_of(start_scheduler, kubeconfig):
        """Nothing is bound or evicted and no write gets through, so both see the same objects."""
        replies = {"filter": pass_all, "prioritize": [{"Host": "b", "Score": 10}], "preempt": {}}
        with ExtenderServer(**replies, bind={}) as server:
            entry = {"urlPrefix": f"{server.url}/", "nodeCacheCapable": node_cache_capable}
            profiles = [{"schedulerName": "pyscheduler"}]
            config = {"profiles": profiles, "extenders": [entry | ALL_VERBS]}
            scheduler = start_scheduler(config, kubeconfig=kubeconfig)
            wait_for(lambda: all(map(server.requests, server.replies)))
            scheduler.kill()
        assert {each["Content-Type"] for each in server.headers} == {"application/json"}
        return {verb: comparable(server.requests(verb)[0]) for verb in server.replies}

    with FaultProxy(cluster) as proxy:
        proxy.on("PATCH", "/status", times=None).respond(403)
        theirs = requests_of(cluster.start_kube_scheduler, proxy.kubeconfig)
        ours = requests_of(start, proxy.kubeconfig)
    assert ours == theirs
    assert (ours["bind"]["PodUID"], ours["bind"]["Node"]) == (fits["metadata"]["uid"], "b")
    victims = ours["preempt"][f"NodeNameTo{'Meta' * node_cache_capable}Victims"]
    assert set(victims) == {"a", "b"}


def test_client_certificates(cluster, client, pods, start, tmp_path):
    certificate, key = tmp_path / "client.crt", tmp_path / "client.key"
    write_loopback_certificate(certificate, key)
    with ExtenderServer((cluster.ca_file, cluster.key_file, certificate), f=pass_all) as server:
        entry = {"urlPrefix": server.url, "filterVerb": "f", "enableHTTPS": True}
        tls = {"caFile": str(cluster.ca_file), "certFile": str(certificate), "keyFile": str(key)}
        anonymous = entry | {"urlPrefix": f"{server.url}/"} | managing("a.io/anonymous")
        scheduler = start({"extenders": [entry | {"tlsConfig": tls}, anonymous]})
        refused = make_pod("refused", resources={"a.io/anonymous": 1})
        client.create_all([make_node("a"), make_pod("p"), refused])
        assert pods.wait_until_bound("p") == "a"
        pods.wait_until_pending("refused", f'running filter extender "{server.url}/"')
    (warning,) = [each for each in scheduler.log_entries() if "not verified" in each["msg"]]
    assert warning["extender"] == f"{server.url}/"


def test_slow_and_dead_extenders_keep_only_their_own_pods_pending(cluster, client, pods, start):
    with ExtenderServer() as slow, socket.socket() as deaf:
        slow.replies["f"] = slow.hang
        deaf.bind(("127.0.0.1", 0))
        dead = f"127.0.0.1:{deaf.getsockname()[1]}"
        extenders = [
            {"urlPrefix": slow.url, "httpTimeout": "500ms", **managing("a.io/slow")},
            {"urlPrefix": f"http://me:hush@{dead}", **managing("a.io/dead")},
            {"urlPrefix": f"http://{dead}/optional", "ignorable": True},
        ]
        scheduler = start({"extenders": [each | {"filterVerb": "f"} for each in extenders]})
        client.create(make_node("a"))
        client.create_all(make_pod(n, resources={f"a.io/{n}": 1}) for n in ("slow", "dead"))
        client.create_all(make_pod(f"plain-{number}") for number in range(5))
        pods.wait_until_pending("slow", "no reply within 0.5s")
        pods.wait_until_pending("dead", f'"http://REDACTED@{dead}": Cannot connect')
        for number in range(5):
            pods.wait_until_bound(f"plain-{number}")

        assert scheduler.get("/scheduler/v1/extenders/status").status in (401, 403)
        shown = status(scheduler, cluster)
        assert [each["healthy"] for each in shown] == [False] * 3
        assert shown[0]["verbs"]["filter"]["lastError"]["message"] == "no reply within 0.5s"
        assert shown[0]["verbs"]["filter"]["latencySeconds"]["last"] > 0.4
        assert "hush" not in f"{shown} {scheduler.log()} {scheduler.samples()}"

        slow.replies["f"] = pass_all
        pods.wait_until_bound("slow")
        assert status(scheduler, cluster)[0]["healthy"] is True
        assert scheduler.metric("scheduler_extender_calls_total", result="success") == 1
        assert scheduler.stop() == 0
        assert "Unclosed" not in scheduler.log()


def test_the_lease_is_renewed_while_a_cycle_waits(client, pods, start):
    def renewed_at():
        return client.get("Lease", "pyscheduler")["spec"]["renewTime"]

    answer = threading.Event()
    with ExtenderServer(f=lambda request: answer.wait(60) and pass_all(request)) as server:
        election = {"leaseDuration": "15s", "retryPeriod": "200ms", "resourceNamespace": "default"}
        entry = {"urlPrefix": server.url, "filterVerb": "f", "httpTimeout": "60s"}
        scheduler = start({"leaderElection": election, "extenders": [entry]}, leader_elect=True)
        client.create_all([make_node("a"), make_pod("p")])
        wait_for(lambda: server.calls)
        seen = set()
        wait_for(lambda: seen.add(renewed_at()) or len(seen) > 2)
        assert scheduler.get("/livez").status == 200
        answer.set()
        assert pods.wait_until_bound("p") == "a"


def test_a_lost_bind_reply_keeps_the_room_for_a_late_binding(client, pods, start):
    with ExtenderServer() as server:
        server.replies["bind"] = lambda _: HANG_UP if len(server.calls) == 1 else {"Error": "busy"}
        scheduler = start({"extenders": [{"urlPrefix": server.url, "bindVerb": "bind"}]})
        client.create_all([make_node("a"), make_pod("p", cpu=3)])
        wait_for(lambda: len(server.calls) > 2)
        client.create(make_pod("rival", cpu=3))
        pods.wait_until_pending("rival", "Insufficient cpu")
        bind(client, server.requests("bind")[0])
        wait_for(lambda: scheduler.log_entries("Successfully bound pod to node", pod="default/p"))
    assert all(call == server.calls[0] for call in server.calls)
    assert pods.node_of("rival") is None
