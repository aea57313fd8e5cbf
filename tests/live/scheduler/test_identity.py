"""Objects that are replaced or deleted unseen, and Bindings whose outcome is in doubt."""

import contextlib

import pytest

from pyscheduler.testing import make_node, make_pod, wait_for


def on(node, name, cpu=4, **spec):
    return make_pod(name, cpu=cpu, nodeSelector={"kubernetes.io/hostname": node}, **spec)


def cached(scheduler, kind):
    return scheduler.metric("scheduler_cache_size", type=kind)


@contextlib.contextmanager
def unseen(proxy, path, form="status"):
    """What happens in the block reaches the scheduler only by a relist, after a 410."""
    wait_for(lambda: proxy.open_watches(path))
    if form == "continue":  # the relist gets a first page, and then its token has expired
        page = {"metadata": {"resourceVersion": "1", "continue": "token"}, "items": []}
        proxy.on("GET", path, watch=False).respond(200, page)
        proxy.on("GET", path, where=lambda request: request.query.get("continue")).respond(410)
    relist = proxy.on("GET", path, watch=False).hold()
    if form == "status":
        proxy.on("GET", path, watch=True).respond(410)
        proxy.cut_watches(path)
    else:
        proxy.expire_watches(path)
    relist.wait()
    yield
    relist.release()


def assert_room_only_on(client, pods, free, full):
    client.create_all([on(free, "wants-free"), on(full, "wants-full", cpu="1m")])
    assert pods.wait_until_bound("wants-free") == free
    pods.wait_until_pending("wants-full", "Insufficient cpu")


@pytest.mark.parametrize("role", ["leader", "standby"])
@pytest.mark.parametrize("bound", [True, False], ids=["bound", "unbound"])
def test_a_pod_replaced_unseen_is_a_new_pod(client, pods, proxy, start_replica, role, bound):
    client.create_all([make_node("a"), make_node("b"), make_pod("web-0", cpu=4, node="a")])
    if role == "standby":
        lease = {"kind": "Lease", "metadata": {"name": "pyscheduler"}}
        client.create(lease | {"spec": {"holderIdentity": "other", "leaseDurationSeconds": 999}})
    scheduler = start_replica(kubeconfig=proxy.kubeconfig)
    with unseen(proxy, "/pods$"):
        client.delete("Pod", "web-0")
        client.create(make_pod("web-0", cpu=4, node="b") if bound else on("b", "web-0"))
    if role == "standby":
        deletions = "scheduler_event_handling_duration_seconds_count"
        wait_for(lambda: scheduler.metric(deletions, event="AssignedPodDelete"))
        assert not proxy.seen("POST", "/binding$")
        client.patch("Lease", "pyscheduler", {"spec": {"holderIdentity": ""}})
    assert pods.wait_until_bound("web-0") == "b"
    assert_room_only_on(client, pods, "a", "b")
    assert cached(scheduler, "pods") == 2


def test_a_pod_replaced_during_its_binding_goes_to_its_own_node(client, pods, proxy, start):
    client.create_all([make_node("a"), make_node("b")])
    held = proxy.on("POST", "/binding$").hold()
    old = client.create(on("a", "web-0"))
    start(kubeconfig=proxy.kubeconfig)
    held.wait()
    client.delete("Pod", "web-0")
    # Gated, so that the old Binding meets an unbound pod and only its UID can stop it.
    client.create(on("b", "web-0", schedulingGates=[{"name": "wait"}]))
    held.release()
    (binding,) = held.requests
    assert binding.json()["metadata"]["uid"] == old["metadata"]["uid"]
    assert wait_for(lambda: binding.status) == 409
    client.patch("Pod", "web-0", {"spec": {"schedulingGates": None}})
    assert pods.wait_until_bound("web-0") == "b"
    assert_room_only_on(client, pods, "a", "b")


def test_a_node_keeps_its_pods_while_it_does_not_exist(client, pods, start):
    client.create_all([make_node("tiny", cpu="1m"), make_pod("occupant", cpu=4, node="a")])
    scheduler = start()
    client.create(make_node("a"))
    wait_for(lambda: cached(scheduler, "nodes") == 2)
    client.create(make_pod("early", cpu=1))
    pods.wait_until_pending("early", "0/2 nodes are available: 2 Insufficient cpu.")

    client.delete("Node", "a")
    wait_for(lambda: cached(scheduler, "nodes") == 1)
    client.create(make_pod("p", cpu=1))
    pods.wait_until_pending("p", "0/1 nodes are available: 1 Insufficient cpu.")
    client.create(make_node("a"))
    pods.wait_until_pending("p", "0/2 nodes are available: 2 Insufficient cpu.")

    client.delete("Pod", "occupant")
    assert pods.wait_until_bound("p") == pods.wait_until_bound("early") == "a"


@pytest.mark.parametrize("form", ["status", "event", "continue"])
def test_after_410_a_relist_finds_the_missed_deletions(client, pods, proxy, start, form):
    occupant = make_pod("occupant", cpu=4, node="a")
    client.create_all([make_node("a"), make_node("empty"), occupant, on("a", "waiting")])
    scheduler = start(kubeconfig=proxy.kubeconfig)
    pods.wait_until_pending("waiting", "Insufficient cpu")
    with unseen(proxy, "/nodes$", form), unseen(proxy, "/pods$", form):
        client.delete("Pod", "occupant")
        client.delete("Node", "empty")
    assert pods.wait_until_bound("waiting") == "a"
    wait_for(lambda: cached(scheduler, "nodes") == 1)
    client.create(make_pod("p", cpu=1))
    pods.wait_until_pending("p", "0/1 nodes are available: 1 Insufficient cpu.")
    assert len(proxy.seen("GET", "/pods$", watch=False)) < 7


def test_a_binding_whose_reply_is_lost_keeps_its_room(client, pods, proxy, start):
    client.create_all([make_node("a"), make_node("b")])
    scheduler = start(kubeconfig=proxy.kubeconfig)
    lost = proxy.on("POST", "/binding$").drop_reply()
    client.create(on("a", "p"))
    wait_for(lambda: scheduler.metric("scheduler_schedule_attempts_total", result="scheduled"))
    assert (lost.hits, scheduler.metric("scheduler_schedule_attempts_total")) == (1, 1)
    assert_room_only_on(client, pods, "b", "a")
    assert cached(scheduler, "pods") == 2


def test_a_pod_that_someone_else_binds_first_is_charged_there(client, pods, proxy, start):
    client.create_all([make_node("a"), make_node("b"), on("a", "p")])
    held = proxy.on("POST", "/binding$").hold()
    scheduler = start(kubeconfig=proxy.kubeconfig)
    held.wait()
    client.post("Pod", "p", "binding", {"metadata": {"name": "p"}, "target": {"name": "b"}})
    held.release()
    wait_for(lambda: scheduler.metric("scheduler_schedule_attempts_total", result="error"))
    assert_room_only_on(client, pods, "a", "b")
    assert (pods.condition("p")["status"], cached(scheduler, "pods")) == ("True", 2)
