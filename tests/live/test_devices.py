"""Device allocation together with kube-controller-manager's own claim controller."""

import signal
from collections import Counter

import pytest

from pyscheduler.testing import make_node, wait_for
from tests.live.faults.support import LAPSING_LEASE, leads
from tests.support import selectors as cases
from tests.support.devices import (
    DRIVER,
    FINALIZER,
    ask,
    attribute,
    claim,
    claimant,
    device_class,
    devices,
    given,
    gpus,
    selectors,
    template,
    template_user,
    user,
)

CLAIM = "ResourceClaim"
STATUS = "/resourceclaims/[^/]+/status$"
PROMPTLY = 60  # well short of the flush, which would make up for a missing hint


@pytest.fixture
def api(cluster):
    cluster.client.create_all([make_node("a"), make_node("b"), device_class(), gpus("a")])
    return cluster.client


def placed(api, pod):
    return wait_for(
        lambda: api.get("Pod", pod)["spec"].get("nodeName"), PROMPTLY, f"{pod} to be bound"
    )


def told(api, pod, text="cannot allocate all claims"):
    def conditions():
        return api.get("Pod", pod)["status"].get("conditions", ())

    wait_for(lambda: text in str(conditions()), PROMPTLY, f"{pod} to be told {text!r}")


def test_kube_scheduler_gives_the_answers_that_our_selectors_are_held_to(cluster):
    expected = {
        **dict.fromkeys([*cases.TRUE, *cases.UNSUPPORTED], "True"),
        **dict.fromkeys(cases.FALSE, "cannot allocate all claims"),
        **dict.fromkeys(cases.ERRORS, "CEL runtime error"),
    }
    api, resource_slice = cluster.client, gpus("a")
    resource_slice["spec"]["devices"] = [cases.DEVICE]
    api.create_all([make_node("a", pods=len(expected)), device_class(), resource_slice])
    # With admin access they can all have the one device.
    labels = {"resource.kubernetes.io/admin-access": "true"}
    api.create(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "t", "labels": labels}}
    )
    texts = {f"p{number}": text for number, text in enumerate(expected)}
    objects = [claim(name, ask(1, text, adminAccess=True)) for name, text in texts.items()]
    objects += [user(name, name, schedulerName="default-scheduler") for name in texts]
    api.create_all(each | {"metadata": each["metadata"] | {"namespace": "t"}} for each in objects)
    cluster.start_kube_scheduler({"clientConnection": {"qps": 1000, "burst": 1000}})

    def answered():
        pods = api.list("Pod", "t")
        return all(pod["status"].get("conditions") for pod in pods) and pods

    for pod in wait_for(answered, 60, "every pod to have been tried"):
        text, [condition] = texts[pod["metadata"]["name"]], pod["status"]["conditions"]
        assert expected[text] in condition.get("message", condition["status"]), text


def test_a_costly_selector_gets_its_device_on_a_real_clock(api, run_scheduler):
    loop = f"{list(range(20))}.all"
    selector = f"{loop}(a, {loop}(b, {loop}(c, a + b + c >= 0))) && {attribute('n')} + 1 == 512"
    api.create_all(
        devices(f"s{n}", *({"n": 128 * n + each} for each in range(128)), nodeName="b")
        for n in range(4)
    )
    api.delete("ResourceSlice", "a")
    run_scheduler()
    api.create_all(claimant("p", ask(1, selector)))
    assert placed(api, "p") == "b"
    assert given(api.get(CLAIM, "p")) == ["s3-127"]


def test_from_a_template_to_a_bound_pod_and_on_to_reuse(cluster, api, run_scheduler):
    run_scheduler()
    api.create_all([template("one"), template_user("first", "one")])
    cluster.start_controllers(["resourceclaim-controller"])
    assert placed(api, "first") == "a"
    [made] = api.list(CLAIM)
    assert (given(made), made["metadata"]["finalizers"]) == (["a-0"], [FINALIZER])
    assert [each["name"] for each in made["status"]["reservedFor"]] == ["first"]

    api.create(template_user("second", "one"))
    told(api, "second")
    api.delete("Pod", "first")
    assert placed(api, "second") == "a"
    assert [given(each) for each in api.list(CLAIM) if given(each)] == [["a-0"]]


def test_a_claim_a_class_or_a_slice_wakes_the_pod_that_lacked_it(api, run_scheduler):
    scheduler = run_scheduler()
    api.create(user("p", "p"))
    wait_for(lambda: scheduler.metric("scheduler_pending_pods", queue="gated"))
    api.create(claim("p", ask(of="late")))
    told(api, "p", "device class late does not exist")
    api.create(device_class("late", "false"))
    told(api, "p")
    api.patch("DeviceClass", "late", {"spec": {"selectors": selectors("true")}})
    assert placed(api, "p") == "a"

    api.create_all(claimant("q"))
    told(api, "q")
    api.create(gpus("b"))
    assert placed(api, "q") == "b"

    api.create_all([user(f"sharer-{number}", "q") for number in range(8)])
    assert {placed(api, f"sharer-{number}") for number in range(8)} == {"b"}
    assert len(api.get(CLAIM, "q")["status"]["reservedFor"]) == 9


def test_opaque_config_is_passed_on_however_its_json_was_spelt(cluster, api, run_scheduler):
    cluster.start_controllers(["resourceclaim-controller"])
    run_scheduler()
    # The client writes JSON with spaces, which the API server keeps but cannot patch around.
    opaque = {"driver": DRIVER, "parameters": {"z": "<é>", "a": [1.5, {"b": 2}]}}
    api.create_all(claimant("p", config=[{"opaque": opaque}]))
    assert placed(api, "p") == "a"
    api.create(user("second", "p"))
    assert placed(api, "second") == "a"
    written = api.get(CLAIM, "p")
    assert written["metadata"]["finalizers"] == [FINALIZER]
    config = written["status"]["allocation"]["devices"]["config"]
    assert config == [{"source": "FromClaim", "opaque": opaque}]
    api.delete("Pod", "p")
    api.delete("Pod", "second")
    wait_for(lambda: not api.get(CLAIM, "p")["metadata"].get("finalizers"))


def test_a_write_that_lands_after_its_pod_has_gone_gives_no_device_twice(api, proxy, run_scheduler):
    run_scheduler(kubeconfig=proxy.kubeconfig)
    late = proxy.on("PATCH", STATUS).hold()
    api.create_all(claimant("gone"))
    late.wait()
    api.create_all(claimant("p"))
    told(api, "p")
    api.delete("Pod", "gone")
    assert placed(api, "p") == "a"
    late.release()
    assert wait_for(lambda: late.requests[0].status) == 409
    assert not given(api.get(CLAIM, "gone"))


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=lambda each: each.name)
def test_a_failover_gives_no_device_twice(api, proxy, run_scheduler, ending):
    config = {"leaderElection": LAPSING_LEASE}
    leader = run_scheduler(config, leader_elect=True, kubeconfig=proxy.kubeconfig)
    wait_for(lambda: leads(leader))
    standby = run_scheduler(config, leader_elect=True)
    api.create(gpus("b", 11))
    # Four allocations are written but their pods are not bound, and one more is on its way.
    unbound = proxy.on("PATCH", STATUS, times=4).hold_reply()
    late = proxy.on("PATCH", STATUS).hold()
    api.create_all(each for number in range(14) for each in claimant(f"p{number}"))
    unbound.wait(4)
    late.wait()
    standby.send_signal(signal.SIGSTOP)  # the API server would drop a write that came any later
    leader.send_signal(ending)
    leader.wait()
    assert ending == signal.SIGKILL or "left to expire" in leader.log()
    assert late.requests[0].query["timeout"] in {f"{n}s" for n in range(1, 9)}
    late.release()
    wait_for(lambda: late.requests[0].status, what="the late write to be answered")
    standby.send_signal(signal.SIGCONT)
    wait_for(lambda: leads(standby), what="the standby to lead")

    def settled():
        pending = api.list("Pod", fields="spec.nodeName=")
        return len(pending) <= 2 and all(pod["status"].get("conditions") for pod in pending)

    wait_for(settled, what="every device to be given out")
    claims = {each["metadata"]["name"]: given(each) for each in api.list(CLAIM)}
    uses = Counter(device for devices in claims.values() for device in devices)
    assert list(uses.values()) == [1] * 12
    for pod in api.list("Pod", fields="spec.nodeName!="):
        assert claims[pod["metadata"]["name"]][0].startswith(pod["spec"]["nodeName"])
