import asyncio
import socket

import pytest

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube import ClusterApi
from pyscheduler.kube.transport import slots
from pyscheduler.model import Pod
from pyscheduler.testing.client import ApiError as AdminError
from pyscheduler.testing.waiting import wait_for
from tests.live.kube.support import create_pod, node_of, pod_manifest, until

BINDING = "/binding$"


@pytest.fixture
def pod(cluster):
    return create_pod(cluster, "web")


@pytest.fixture
def api(connect):
    return ClusterApi(connect())


def bind_as_another_scheduler(cluster, node, query=""):
    path = cluster.client.path("Pod", "web", "default", "binding") + query
    cluster.client.request("POST", path, {"metadata": {"name": "web"}, "target": {"name": node}})


async def test_a_binding_is_one_request(cluster, proxy, api, pod):
    await api.bind(pod, "a")
    assert node_of(cluster, "web") == "a"
    assert [request.status for request in proxy.requests] == [201]


async def test_a_pod_that_is_bound_elsewhere_fails(cluster, api, pod):
    bind_as_another_scheduler(cluster, "b")
    with pytest.raises(ApiError, match='already assigned to node "b"'):
        await api.bind(pod, "a")


async def test_a_deleted_pod_fails_and_its_successor_is_left_alone(cluster, api, pod):
    cluster.client.delete("Pod", "web")
    with pytest.raises(ApiError, match="not found"):
        await api.bind(pod, "a")
    create_pod(cluster, "web")
    with pytest.raises(ApiError, match="UID"):
        await api.bind(pod, "a")
    assert node_of(cluster, "web") is None


async def test_a_successor_on_the_same_node_is_not_taken_for_success(cluster, api, pod):
    cluster.client.delete("Pod", "web")
    create_pod(cluster, "web", nodeName="a")
    with pytest.raises(ApiError, match="UID"):
        await api.bind(pod, "a")


@pytest.mark.parametrize(
    "fault",
    [
        lambda rule: rule.drop_reply(),
        lambda rule: rule.hold_reply(),
        lambda rule: rule.disconnect(),
        lambda rule: rule.respond(500),
        lambda rule: rule.respond(502, b"<html>Bad gateway</html>"),
        lambda rule: rule.respond(504),
    ],
    ids=["lost reply", "silence", "lost request", "500", "502", "504"],
)
async def test_an_unknown_outcome_is_settled_by_the_same_binding(
    cluster, proxy, connect, pod, fault
):
    fault(proxy.on("POST", BINDING))
    await ClusterApi(connect(timeout=0.4)).bind(pod, "a")
    assert node_of(cluster, "web") == "a"
    first, *repeats = proxy.seen("POST", BINDING)
    assert {repeat.body for repeat in repeats} == {first.body}


async def test_a_pod_that_was_bound_and_is_terminating_counts_as_bound(cluster, proxy, api, pod):
    proxy.on("POST", BINDING).drop_reply()
    repeat = proxy.on("POST", BINDING).hold()
    binding = asyncio.create_task(api.bind(pod, "a"))
    await until(lambda: repeat.hits)
    cluster.client.delete("Pod", "web", grace_seconds=30)
    repeat.release()
    await binding
    assert repeat.requests[0].status == 409


@pytest.mark.parametrize("code", [400, 401, 403, 404, 409])
async def test_a_refusal_proves_nothing_about_an_attempt_that_may_yet_commit(
    cluster, proxy, api, pod, code
):
    proxy.on("POST", BINDING).disconnect()
    refusals = proxy.on("POST", BINDING, times=None).respond(code)
    binding = asyncio.create_task(api.bind(pod, "a"))
    await until(lambda: refusals.hits >= 2)
    bind_as_another_scheduler(cluster, "a")  # The first attempt commits late.
    await binding


async def test_refusals_are_final_once_the_lost_attempt_can_no_longer_commit(proxy, connect, pod):
    lost = proxy.on("POST", BINDING).disconnect()
    proxy.on("POST", BINDING, times=None).respond(403)
    with pytest.raises(ApiError) as failure:
        await ClusterApi(connect(timeout=0.4)).bind(pod, "a")
    assert failure.value.code == 403
    assert lost.requests[0].query["timeout"] == "0.4s"
    assert proxy.seen("GET", "/pods/web$")[-1].time > lost.requests[0].time + 0.4


@pytest.fixture
def broken_webhook(cluster, pod):
    def refuses():
        try:
            bind_as_another_scheduler(cluster, "a", "?dryRun=All")
        except AdminError as error:
            return error.code == 500
        return False

    kind = "ValidatingWebhookConfiguration"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        webhook = {
            "name": "broken.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": f"https://127.0.0.1:{deaf.getsockname()[1]}"},
            "rules": [{**rule, "resources": ["pods/binding"]}],
        }
        cluster.client.create({"kind": kind, "metadata": {"name": "broken"}, "webhooks": [webhook]})
        try:
            wait_for(refuses)
            yield
        finally:
            cluster.client.delete(kind, "broken")
            wait_for(lambda: not refuses())


async def test_a_webhooks_500_is_a_definite_failure(proxy, api, pod, broken_webhook):
    with pytest.raises(ApiError, match="failed calling webhook"):
        await api.bind(pod, "a")
    assert len(proxy.requests) == 1


async def test_a_closed_fence_stops_a_binding_that_was_waiting_for_a_slot(
    cluster, proxy, connect, pod
):
    leading = True
    api = ClusterApi(connect(may_write=lambda: leading), bind_concurrency=1)
    held = proxy.on("POST", BINDING).hold()
    first = asyncio.create_task(api.bind(pod, "a"))
    second = asyncio.create_task(api.bind(create_pod(cluster, "second"), "a"))
    await until(lambda: held.hits)
    leading = False
    held.release()
    await first
    with pytest.raises(ApiError, match="not the leader"):
        await second
    assert len(proxy.seen("POST")) == 1


async def test_a_closed_fence_does_not_turn_an_unknown_outcome_into_a_failure(
    cluster, proxy, connect, pod
):
    lost = proxy.on("POST", BINDING).disconnect()
    api = ClusterApi(connect(timeout=0.2, may_write=lambda: not lost.hits))
    binding = asyncio.create_task(api.bind(pod, "a"))
    await until(lambda: lost.hits and proxy.requests[-1].time > lost.requests[0].time + 0.3)
    await asyncio.wait([binding], timeout=0.1)
    assert not binding.done()
    bind_as_another_scheduler(cluster, "a")
    await binding
    assert len(proxy.seen("POST")) == 1


async def test_a_binding_in_backoff_holds_no_slot(cluster, proxy, connect, pod):
    api = ClusterApi(connect(), bind_concurrency=1)
    failing = proxy.on("POST", "/web/binding$", times=None).respond(503)
    stuck = asyncio.create_task(api.bind(pod, "a"))
    await until(lambda: failing.hits)
    await api.bind(create_pod(cluster, "other"), "a")
    assert not stuck.done()
    failing.remove()
    await stuck


async def test_more_bindings_are_in_flight_to_a_distant_server(
    cluster, proxy, connect, monkeypatch
):
    monkeypatch.setattr(slots, "OVERDUE_AFTER", 600)
    manifests = cluster.client.create_all(pod_manifest(f"p{i}") for i in range(40))
    proxy.on("POST", BINDING, times=24).delay(0.1)
    last = proxy.on("POST", BINDING, times=None).hold()
    api = ClusterApi(connect(), bind_concurrency=4)
    bindings = asyncio.gather(*(api.bind(Pod.from_dict(m), "a") for m in manifests))
    await until(lambda: last.hits > 4)
    last.release()
    await bindings


async def test_fewer_bindings_are_in_flight_after_a_429(cluster, proxy, connect, monkeypatch):
    monkeypatch.setattr(slots, "OVERDUE_AFTER", 600)
    manifests = cluster.client.create_all(pod_manifest(f"p{i}") for i in range(9))
    for number in range(8):
        proxy.on("POST", f"/p{number}{BINDING}").respond(429, headers={"Retry-After": "0"})
    first = proxy.on("POST", f"/p0{BINDING}").hold()
    others = proxy.on("POST", BINDING, times=None).hold()
    api = ClusterApi(connect(timeout=600), bind_concurrency=8)
    bindings = [asyncio.create_task(api.bind(Pod.from_dict(m), "a")) for m in manifests]
    await until(lambda: first.hits + others.hits == 8)
    first.release()
    await bindings[0]
    await asyncio.sleep(0.2)
    assert others.hits == 7, "the ninth took the slot of the first"
    others.release()
    await asyncio.gather(*bindings)


async def test_no_binding_fails_when_the_api_server_is_killed_under_them(cluster, connect):
    manifests = cluster.client.create_all(pod_manifest(f"p{i}") for i in range(100))
    api = ClusterApi(connect(cluster.kubeconfig))
    bindings = [asyncio.create_task(api.bind(Pod.from_dict(m), "a")) for m in manifests]
    await asyncio.wait(bindings, return_when=asyncio.FIRST_COMPLETED)
    await asyncio.to_thread(cluster.restart_apiserver)
    await asyncio.gather(*bindings)
    assert len(cluster.client.list("Pod", fields="spec.nodeName=a")) == 100
