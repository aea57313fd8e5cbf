import asyncio
import contextlib
import json
import time

import pytest

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube import ClusterApi, Credentials
from pyscheduler.kube.transport.client import JSON, PROTOBUF
from pyscheduler.kube.transport.errors import Fenced
from pyscheduler.model import PODS
from tests.live.kube.support import create_pod
from tests.support.proxy import status_object


async def test_reads_patches_and_deletes_honour_their_preconditions(cluster, connect):
    api, pod = ClusterApi(connect()), create_pod(cluster, "p")
    patch = {"metadata": {"resourceVersion": pod.metadata.resource_version, "labels": {"a": "b"}}}
    assert (await api.patch(PODS, "default", "p", patch)).labels == {"a": "b"}
    with pytest.raises(ApiError, match="has been modified"):
        await api.patch(PODS, "default", "p", patch)
    with pytest.raises(ApiError, match="UID in the precondition"):
        await api.delete(PODS, "default", "p", uid="another")
    await api.delete(PODS, "default", "p", uid=pod.uid)
    with pytest.raises(ApiError) as failure:
        await api.get(PODS, "default", "p")
    assert (failure.value.code, failure.value.reason) == (404, "NotFound")


@pytest.mark.parametrize("name", ["", "..", "p/status"])
async def test_a_name_cannot_address_anything_but_one_object(proxy, connect, name):
    with pytest.raises(ApiError, match="names no Pod"):
        await ClusterApi(connect()).delete(PODS, "default", name, uid="u")
    assert not proxy.requests


async def test_retry_after_is_honoured_and_requests_are_counted(proxy, connect, registry):
    proxy.on("GET").respond(429, headers={"Retry-After": "1"})
    await connect(registry=registry).request("GET", "/version")
    refused, accepted = proxy.requests
    assert accepted.time - refused.time >= 0.99

    host = proxy.url.removeprefix("https://")
    for code in ("200", "429"):
        labels = {"code": code, "method": "GET", "host": host}
        assert registry.get_sample_value("rest_client_requests_total", labels) == 1
    labels = {"verb": "GET", "host": host}
    assert registry.get_sample_value("rest_client_request_duration_seconds_count", labels) == 2


@pytest.mark.parametrize("observed", [1, 0], ids=["spent", "never counted"])
async def test_an_eviction_that_a_budget_refuses_is_one_request(cluster, proxy, connect, observed):
    """For a budget that its controller cannot count, the server adds a Retry-After."""
    pod = create_pod(cluster, "p", metadata={"labels": {"app": "web"}}, nodeName="a")
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    cluster.client.patch("Pod", "p", {"status": status}, subresource="status")
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    kind = "PodDisruptionBudget"
    cluster.client.create({"kind": kind, "metadata": {"name": "web"}, "spec": spec})
    counted = {"observedGeneration": observed, "currentHealthy": 1, "desiredHealthy": 1}
    cluster.client.patch(kind, "web", {"status": counted}, subresource="status")
    with pytest.raises(ApiError, match="disruption budget"):
        await ClusterApi(connect()).evict(pod)
    assert [request.status for request in proxy.requests] == [429]


async def test_a_429_from_a_webhook_is_an_answer(proxy, connect):
    denial = status_object(429, message='admission webhook "a.example.com" denied the request')
    proxy.on("DELETE").respond(429, denial, headers={"Retry-After": "0"})
    with pytest.raises(ApiError, match="denied the request"):
        await ClusterApi(connect()).delete(PODS, "default", "p", uid="u")


async def test_the_fence_is_asked_again_after_a_429(proxy, connect):
    throttle = proxy.on("POST").respond(429, headers={"Retry-After": "0"})
    with pytest.raises(ApiError, match="not the leader"):
        await connect(may_write=lambda: not throttle.hits).request("POST", "/api/v1/nodes", b"{}")
    assert len(proxy.requests) == 1


@pytest.mark.parametrize("content_type", [JSON, PROTOBUF])
async def test_every_impersonated_group_is_presented(cluster, connect, content_type):
    kubeconfig = json.loads(cluster.kubeconfig.read_text())
    kubeconfig["users"][0]["user"] |= {"as": "someone", "as-groups": ["a", "system:masters", "z"]}
    (path := cluster.directory / "impersonating").write_text(json.dumps(kubeconfig))
    reply = await connect(path).request("GET", "/api/v1/namespaces", content_type=content_type)
    assert b"kube-system" in reply


async def test_a_stated_rate_is_kept(proxy, connect):
    client = connect(qps=20, burst=2)
    started = time.monotonic()
    await asyncio.gather(*(client.request("GET", "/version") for _ in range(8)))
    assert proxy.requests[-1].time - started >= 0.29


def test_the_official_client_uses_our_credentials_and_fence(cluster):
    import kubernetes

    leading = True
    create_pod(cluster, "p")
    with Credentials(cluster.kubeconfig).official_client(lambda: leading) as api_client:
        core = kubernetes.client.CoreV1Api(api_client)
        core.patch_namespaced_pod("p", "default", {"metadata": {"labels": {"a": "b"}}})
        leading = False
        with pytest.raises(kubernetes.client.ApiException, match="not the leader"):
            core.delete_namespaced_pod("p", "default")
        assert core.read_namespaced_pod("p", "default").metadata.labels == {"a": "b"}


async def test_the_fence_is_asked_in_the_turn_of_the_loop_that_sends(proxy, connect):
    """Whichever turn the Lease runs out in, the request has either left already or never does."""
    leading = True
    client = connect(may_write=lambda: leading)
    for turns in range(1, 5):
        leading = True
        proxy.on("POST", "/warm$").respond(200)
        await client.request("POST", "/warm", b"{}")  # leaves a connection open
        rule = proxy.on("POST", f"/after-{turns}$").respond(200)
        writing = asyncio.create_task(client.request("POST", f"/after-{turns}", b"{}"))
        for _ in range(turns):
            await asyncio.sleep(0)
        with contextlib.suppress(TimeoutError):
            rule.wait(timeout=0.3)  # blocks the loop, as a plugin would
        had_left, leading = rule.hits, False
        (outcome,) = await asyncio.gather(writing, return_exceptions=True)
        assert (rule.hits, isinstance(outcome, Fenced)) == (had_left, not had_left)
    assert had_left
