import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from urllib3.exceptions import HTTPError

from pyscheduler.testing.client import ApiError, Client
from pyscheduler.testing.waiting import wait_for


def node(name):
    return {"kind": "Node", "metadata": {"name": name}}


@pytest.fixture
def client(cluster, proxy):
    return Client(proxy.url, cluster.token, cluster.ca_file)


def watch_nodes(client):
    return client.request("GET", "/api/v1/nodes?watch=true&resourceVersion=0", stream=True)


def test_a_rule_answers_only_its_count_of_matching_requests(client, proxy):
    proxy.on("POST", "/nodes$", where=lambda r: r.json() == node("b")).respond(429)
    client.create(node("a"))
    with pytest.raises(ApiError, match="429"):
        client.create(node("b"))
    client.create(node("b"))
    assert [request.status for request in proxy.seen("POST")] == [201, 429, 201]


def test_a_dropped_reply_commits_and_a_dropped_request_does_not(cluster, client, proxy):
    proxy.on("POST").drop_reply()
    proxy.on("POST").disconnect()
    for name in ("committed", "lost"):
        with pytest.raises(HTTPError):
            client.create(node(name))
    assert [n["metadata"]["name"] for n in cluster.client.list("Node")] == ["committed"]


def test_a_held_request_reaches_the_server_on_release(cluster, client, proxy):
    rule = proxy.on("POST").hold()
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(client.create, node("a"))
        rule.wait()
        assert cluster.client.find("Node", "a") is None
        rule.release()
        assert reply.result()["metadata"]["uid"]


def test_a_watch_streams_and_takes_injected_lines(client, proxy):
    lines = iter(watch_nodes(client))
    client.create(node("a"))
    assert json.loads(next(lines))["type"] == "ADDED"
    proxy.expire_watches("/nodes$")
    assert [json.loads(line)["object"]["code"] for line in lines] == [410]


def test_a_watch_is_cut_mid_line_and_kept_down(client, proxy):
    chunks = watch_nodes(client).stream()
    outage = proxy.cut_watches(mid_line=True, keep_down=True)
    assert not next(chunks).endswith(b"\n")
    with pytest.raises(HTTPError):
        next(chunks)
    with pytest.raises(HTTPError):
        watch_nodes(client)
    outage.remove()
    assert watch_nodes(client).status == 200


def test_silence_stops_open_connections_and_spares_new_ones(client, proxy):
    silenced = watch_nodes(client)
    proxy.go_silent()
    fresh = watch_nodes(client)
    client.create(node("a"))
    assert json.loads(next(iter(fresh)))["type"] == "ADDED"
    silenced.connection.sock.settimeout(0.2)
    with pytest.raises(HTTPError, match="timed out"):
        next(iter(silenced))


def test_tokens_are_rewritten_and_refused(cluster, proxy):
    client = Client(proxy.url, "made-up", cluster.ca_file)
    proxy.accept_token("made-up")
    assert client.list("Node") == []
    proxy.refuse_token("made-up")
    with pytest.raises(ApiError, match="401"):
        client.list("Node")


def test_a_go_client_works_through_its_kubeconfig(cluster, proxy):
    cluster.start_kube_scheduler(kubeconfig=proxy.kubeconfig)
    wait_for(lambda: proxy.open_watches("/pods$"))
