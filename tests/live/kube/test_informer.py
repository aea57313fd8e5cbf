import asyncio
import dataclasses
import time
from contextlib import aclosing, suppress

import pytest
import uvloop
from prometheus_client import CollectorRegistry

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube import Client, Credentials
from pyscheduler.model import NODES, PODS, ApiObject, Pod, Resource
from tests.live.kube.support import (
    Recorder,
    create_pod,
    grant,
    label,
    new_account,
    pod_manifest,
    until,
)
from tests.support.crds import crd
from tests.support.proxy import status_object


def lists(proxy):
    """The requests for pages of pods, without the one-item reads of the current version."""
    return [r for r in proxy.seen("GET", "/pods$", watch=False) if r.query["limit"] != "1"]


async def test_lists_in_pages_then_follows_changes(cluster, proxy, new_informers, follow):
    cluster.client.create_all(pod_manifest(f"p{i}") for i in range(5))
    pods = await follow(new_informers(page_size=2))
    assert sorted(pods.changes) == [("add", f"p{i}") for i in range(5)]
    assert len(lists(proxy)) == 3
    assert not any("resourceVersion" in request.query for request in lists(proxy))

    label(cluster, "p0", "one")
    cluster.client.patch("Pod", "p1", {"status": {"phase": "Succeeded"}}, subresource="status")
    await until(lambda: len(pods.changes) == 7)
    assert pods.changes[5:] == [("update", "p0"), ("delete", "p1")]
    assert pods.syncs == 1


async def test_subscribers_share_a_watch_and_a_late_one_gets_a_replay(
    cluster, proxy, new_informers
):
    create_pod(cluster, "early")
    informers, first, late = new_informers(), Recorder(), Recorder()
    subscription = informers.watch(PODS, first)
    await until(lambda: first.syncs)
    late_subscription = informers.watch(PODS, late)
    await until(lambda: late.syncs)
    subscription.close()
    create_pod(cluster, "next")
    await until(lambda: "next" in late.objects)
    assert late.changes == [("add", "early"), ("add", "next")]
    assert first.changes == [("add", "early")]
    assert len(proxy.seen("GET", "/pods$")) == 2

    late_subscription.close()
    await until(lambda: not proxy.open_watches("/pods$"))


async def test_relist_yields_missed_deletions_first_and_skips_the_unchanged(
    cluster, proxy, new_informers, follow
):
    for name in ("changed", "gone", "replaced", "same"):
        create_pod(cluster, name)
    cluster.client.create({"kind": "Node", "metadata": {"name": "vanishing"}})
    informers = new_informers()
    pods, nodes = await follow(informers), await follow(informers, NODES)
    pods.changes.clear()

    outage = proxy.cut_watches(keep_down=True)
    create_pod(cluster, "added")
    label(cluster, "changed", "one")
    cluster.client.delete("Pod", "gone")
    cluster.client.delete("Pod", "replaced")
    successor = create_pod(cluster, "replaced")
    cluster.client.delete("Node", "vanishing")
    for path in ("/pods$", "/nodes$"):
        proxy.on("GET", path, watch=True).respond(410)
    outage.remove()

    await until(lambda: len(pods.changes) == 5 and not nodes.objects)
    assert sorted(pods.changes[:2]) == [("delete", "gone"), ("delete", "replaced")]
    assert pods.changes[2:] == [("add", "added"), ("update", "changed"), ("add", "replaced")]
    assert pods.objects["replaced"].uid == successor.uid
    assert pods.syncs == 1


@pytest.mark.parametrize(
    "line",
    [
        {"type": "ERROR", "object": status_object(410, "Expired")},
        {"type": "ERROR", "object": status_object(504, message="Too large resource version: 9")},
        b"<html>Bad gateway</html>",
    ],
    ids=["expired", "too large", "no event"],
)
async def test_lists_again_when_the_stream_cannot_be_resumed(
    cluster, proxy, new_informers, follow, line
):
    pods = await follow(new_informers())
    proxy.inject("/pods$", line, end=True)
    await until(lambda: len(lists(proxy)) == 2 and proxy.open_watches("/pods$"))
    create_pod(cluster, "after")
    await until(lambda: pods.changes)
    assert pods.changes == [("add", "after")]


async def test_an_expired_continue_token_restarts_the_list(cluster, proxy, new_informers, follow):
    cluster.client.create_all(pod_manifest(f"p{i}") for i in range(4))
    proxy.on("GET", "/pods$", where=lambda r: "continue" in r.query, times=None).respond(410)
    pods = await follow(new_informers(page_size=2))
    assert sorted(pods.changes) == [("add", f"p{i}") for i in range(4)]


@pytest.mark.parametrize(("status", "body"), [(410, None), (500, None), (200, b"")])
async def test_a_watch_that_always_fails_is_retried_with_backoff(
    proxy, new_informers, status, body
):
    rule = proxy.on("GET", "/pods$", watch=True, times=None).respond(status, body)
    new_informers().watch(PODS, Recorder())
    await until(lambda: rule.hits >= 5)
    assert rule.requests[4].time - rule.requests[3].time >= 0.08


async def test_a_line_cut_in_the_middle_resumes_without_a_list(
    cluster, proxy, new_informers, follow
):
    pods = await follow(new_informers())
    first = create_pod(cluster, "first")
    await until(lambda: pods.changes)
    proxy.cut_watches("/pods$", mid_line=True)
    create_pod(cluster, "second")
    await until(lambda: "second" in pods.objects)
    assert pods.changes == [("add", "first"), ("add", "second")]
    resumed = proxy.seen("GET", "/pods$", watch=True)[-1]
    assert resumed.query["resourceVersion"] == first.metadata.resource_version
    assert len(lists(proxy)) == 1


async def test_silent_connections_are_replaced_and_so_are_the_pooled_ones(
    cluster, proxy, connect, new_informers, follow
):
    client = connect(timeout=600)
    await asyncio.gather(*(client.request("GET", "/version") for _ in range(6)))
    pods = await follow(new_informers(client, watch_seconds=1, silence_grace=0.3))
    proxy.go_silent()
    create_pod(cluster, "unheard")
    # Well within the client's timeout, which a request on a silent connection would run into.
    async with asyncio.timeout(60):
        await until(lambda: "unheard" in pods.objects)
        await asyncio.gather(*(client.request("GET", "/version") for _ in range(6)))
    assert len(lists(proxy)) == 1


async def test_a_quiet_watch_outlasts_the_timeout_of_requests(connect):
    client = connect(timeout=0.5)

    async def lasts_until_the_server_ends_it():
        with suppress(ApiError):  # a busy server may be late with the headers
            path = "/apis/storage.k8s.io/v1/csidrivers?watch=1&resourceVersion=0&timeoutSeconds=2"
            return [line async for lines in client.lines(path, timeout=60) for line in lines] == []

    await until(lasts_until_the_server_ends_it)


async def test_silence_on_a_short_watch_restarts_the_long_ones(
    cluster, proxy, new_informers, follow
):
    informers = new_informers(watch_seconds=1, silence_grace=0.3)
    maps = await follow(informers, Resource("v1", "ConfigMap", "configmaps", ApiObject.from_json))
    assert int(proxy.open_watches("/configmaps$")[0].query["timeoutSeconds"]) > 100
    await follow(informers)
    proxy.go_silent()
    cluster.client.create({"kind": "ConfigMap", "metadata": {"name": "unheard"}})
    await until(lambda: "unheard" in maps.objects)


async def test_resources_that_are_not_served_are_looked_for_together(proxy, new_informers):
    informers = new_informers(absent_interval=0.05)
    for group in "abc":
        resource = Resource(f"{group}.example.com/v1", "Widget", "widgets", ApiObject.from_json)
        informers.watch(resource, Recorder())
    await until(lambda: len(proxy.seen("GET", "^/apis$")) >= 5 and not informers.unsynced())
    assert len(proxy.seen("GET", "/widgets$")) == 3


async def test_a_resource_is_looked_for_where_discovery_is_forbidden(proxy, new_informers):
    proxy.on("GET", "^/apis$", times=None).respond(403)
    resource = Resource("example.com/v1", "Widget", "widgets", ApiObject.from_json)
    new_informers(absent_interval=0.05).watch(resource, Recorder())
    await until(lambda: len(proxy.seen("GET", "/widgets$")) >= 3)


def test_a_pause_of_our_own_is_not_taken_for_a_silent_watch(cluster):
    def pause():
        create_pod(cluster, "meanwhile")
        time.sleep(4.5)

    async def read_across_a_pause():
        client = Client(Credentials(cluster.kubeconfig), CollectorRegistry())
        async with aclosing(client.lines("/api/v1/pods?watch=true", timeout=4)) as feed:
            await anext(feed)
            asyncio.get_running_loop().call_soon(pause)
            async for lines in feed:
                if b"meanwhile" in b"".join(lines):
                    break
        await client.close()
        return lines

    create_pod(cluster, "first")
    # The scheduler's own loop, which runs its timers before it reads.
    assert b'"name":"meanwhile"' in b"".join(uvloop.run(read_across_a_pause()))


async def test_lists_again_when_the_servers_version_has_gone_back(
    cluster, proxy, new_informers, follow
):
    pods = await follow(new_informers())
    # As after a restore from backup: we know a pod and a version that the server does not.
    lost = pod_manifest("lost", metadata={"uid": "u", "resourceVersion": "999999999"})
    proxy.inject("/pods$", {"type": "ADDED", "object": lost}, end=True)
    create_pod(cluster, "restored")
    await until(lambda: "restored" in pods.objects)
    assert pods.changes == [("add", "lost"), ("delete", "lost"), ("add", "restored")]


async def test_objects_larger_than_any_buffer_arrive(cluster, new_informers, follow):
    containers = [{"name": "main", "image": "pause", "args": ["x" * 1_000_000]}]
    create_pod(cluster, "listed", containers=containers)
    pods = await follow(new_informers())
    create_pod(cluster, "watched", containers=containers)
    await until(lambda: len(pods.objects) == 2)
    for pod in pods.objects.values():
        assert len(pod.raw["spec"]["containers"][0]["args"][0]) == 1_000_000


async def test_an_undecodable_object_keeps_its_last_good_version_and_stops_nothing(
    cluster, proxy, new_informers, follow, logs
):
    def decode(raw):
        pod = Pod(raw)
        if pod.labels.get("step") == "bad":
            raise ValueError("unknown value")
        return pod

    create_pod(cluster, "never-good", metadata={"labels": {"step": "bad"}})
    create_pod(cluster, "spoilt")
    informers = new_informers()
    pods = await follow(informers, dataclasses.replace(PODS, decode=decode))
    label(cluster, "spoilt", "bad")
    create_pod(cluster, "fine")
    await until(lambda: "fine" in pods.objects)
    await informers.catch_up()
    assert pods.changes == [("add", "spoilt"), ("add", "fine")]
    assert {entry["name"] for entry in logs if "name" in entry} == {"never-good", "spoilt"}

    cluster.client.delete("Pod", "spoilt")
    await until(lambda: "spoilt" not in pods.objects)


async def test_a_failing_subscriber_does_not_stop_the_others(cluster, new_informers, follow, logs):
    class Failing(Recorder):
        def changed(self, old, new):
            raise RuntimeError("bug")

    informers = new_informers()
    informers.watch(PODS, Failing())
    pods = await follow(informers)
    create_pod(cluster, "p")
    await until(lambda: "p" in pods.objects)
    assert [entry["event"] for entry in logs] == ["A subscriber failed on a change"]


async def test_a_resource_that_is_not_served_is_empty_until_it_is_installed(cluster, new_informers):
    resource = Resource("example.com/v1", "Widget", "widgets", ApiObject.from_json)
    informers, widgets = new_informers(absent_interval=0.1), Recorder()
    informers.watch(resource, widgets)
    await informers.catch_up()
    assert (widgets.syncs, widgets.objects) == (1, {})

    cluster.client.create(crd("example.com/v1", "Widget", "widgets", schema={"type": "object"}))
    widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}}
    cluster.client.create(widget)
    await until(lambda: "w" in widgets.objects)
    assert widgets.syncs == 1


async def test_a_stray_404_does_not_empty_the_cluster(cluster, proxy, new_informers, follow):
    create_pod(cluster, "p")
    informers = new_informers()
    pods = await follow(informers)
    proxy.on("GET", "/pods$", times=2).respond(404, b"default backend")
    await informers.catch_up()
    assert pods.changes == [("add", "p")]


async def test_a_forbidden_resource_stays_unsynced_and_names_the_permission(
    cluster, proxy, connect, new_informers, logs
):
    token = new_account(cluster, "watcher")
    informers = new_informers(connect(cluster.write_kubeconfig(server=proxy.url, token=token)))
    nodes = Recorder()
    informers.watch(NODES, nodes)
    await until(lambda: len(proxy.seen("GET", "/nodes$")) >= 3)
    assert informers.unsynced() == [NODES]
    assert [(e["verb"], e["resource"]) for e in logs if "verb" in e] == [("list", "nodes")]

    grant(cluster, "watcher", apiGroups=[""], resources=["nodes"], verbs=["list", "watch"])
    await until(lambda: nodes.syncs)
    assert informers.unsynced() == []


@pytest.mark.parametrize("api_version", ["example.com/v1", "resource.k8s.io/v1"])
async def test_a_resource_that_is_not_served_needs_no_permission(
    cluster, proxy, connect, new_informers, api_version
):
    token = new_account(cluster, "watcher")
    client = connect(cluster.write_kubeconfig(server=proxy.url, token=token))
    informers = new_informers(client, absent_interval=0.05)
    informers.watch(Resource(api_version, "Widget", "widgets", ApiObject.from_json), Recorder())
    informers.watch(
        Resource("apps/v1", "Deployment", "deployments", ApiObject.from_json), Recorder()
    )

    await until(lambda: len(proxy.seen("GET", "^/apis$")) >= 4)

    assert [each.plural for each in informers.unsynced()] == ["deployments"]
    assert [each.status for each in proxy.seen("GET", "/widgets$")] == [403]


async def test_catch_up_delivers_what_a_stalled_watch_has_missed(
    cluster, proxy, connect, new_informers, follow
):
    client = connect()
    informers = new_informers(client)
    pods, nodes = await follow(informers), await follow(informers, NODES)
    proxy.go_silent()
    client.distrust_open_connections()
    create_pod(cluster, "born-bound", nodeName="a")
    cluster.client.create({"kind": "Node", "metadata": {"name": "a"}})
    await informers.catch_up()
    assert (list(pods.objects), list(nodes.objects)) == (["born-bound"], ["a"])


async def test_catch_up_is_not_satisfied_by_a_list_that_began_before_it(
    cluster, proxy, new_informers
):
    stale_list = proxy.on("GET", "/pods$").hold_reply()
    informers, pods = new_informers(), Recorder()
    informers.watch(PODS, pods)
    await until(lambda: stale_list.hits and stale_list.requests[0].status)
    create_pod(cluster, "late")
    catching_up = asyncio.create_task(informers.catch_up([PODS]))
    proxy.on("GET", "/pods$", watch=True, times=None).hold()
    await asyncio.sleep(0.01)
    stale_list.release()
    await catching_up
    assert "late" in pods.objects


async def test_catch_up_on_many_objects_lists_only_if_the_watch_proves_nothing(
    cluster, proxy, new_informers, follow
):
    create_pod(cluster, "first")
    informers = new_informers(quick_list_size=0)
    pods = await follow(informers)
    proxy.go_silent()
    create_pod(cluster, "second")
    await informers.catch_up()
    assert "second" in pods.objects
    assert len(lists(proxy)) == 1

    # The short watch that proved it may still be closing, so wait for the ordinary one after it.
    await until(lambda: any(int(w.query["timeoutSeconds"]) > 3 for w in proxy.open_watches()))
    proxy.on("GET", "/pods$", watch=True, times=None).respond(200, b"")
    proxy.cut_watches("/pods$")
    create_pod(cluster, "third")
    await informers.catch_up()
    assert "third" in pods.objects
    assert len(lists(proxy)) == 2
