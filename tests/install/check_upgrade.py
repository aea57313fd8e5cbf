"""The manual's steps from 0.1.0 and back, as they are written there, with pods pending.

It reads 0.1.0 from the git history, which a clone may lack, so only `make upgrade-test` runs it.
"""

import contextlib
import itertools
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from importlib.metadata import version

import pytest

from e2e.cluster import condition
from e2e.local import in_the_background
from e2e.scheduler import NAMESPACE
from e2e.tools import CHECKOUT
from pyscheduler.testing import make_node, make_pod, wait_for
from tests.install.two_releases import OLD, two_releases, unpack_the_old_release
from tests.support import docs

pytestmark = pytest.mark.timeout(600)

NEW = version("kube-pyscheduler")
GPU = "nvidia.com/gpu"
BATCH = "pyscheduler-batch"
RELOADED = "Reloaded the configuration"
MISSING_PERMISSION = "Forbidden: a permission is missing"
INSTALL = {
    "kubectl": """
        kubectl apply -k deploy/batch/crds
        kubectl wait --for=condition=Established crd --all
        kubectl apply -k deploy/batch
        kubectl -n pyscheduler rollout status deployment/pyscheduler
    """,
    "helm": """
        helm install pyscheduler deploy/chart -n pyscheduler --create-namespace --wait \
          --set batch.enabled=true,batch.crds.podgroups=true,batch.crds.elasticquotas=true
    """,
}
IMAGE_ALONE = f"kubectl -n pyscheduler set image deployment/pyscheduler scheduler=pyscheduler:{NEW}"
ROLLOUT = "kubectl -n pyscheduler rollout status deployment/pyscheduler"
PLAIN = f"kubectl apply -k deploy\n{ROLLOUT}"
WITH_PLUGIN = f"kubectl apply -k deploy/with-plugin\n{ROLLOUT}"
RELEASE = "pyscheduler deploy/chart -n pyscheduler --wait"
KEEP_VALUES = "--reset-then-reuse-values"


def steps(heading, program):
    """Those of the manual's listing for that program, each of which begins with a comment."""
    section = docs.page("operations.md").split(f"### {heading}\n")[1].split("\n##")[0]
    listings = re.findall(r"(?ms)^```sh\n(.*?)^```$", section)
    (listing,) = (text for text in listings if f"\n{program} " in text)
    return re.split(r"(?m)^#.*\n", listing)[1:]


@pytest.fixture(scope="module")
def old_checkout(tmp_path_factory):
    return unpack_the_old_release(tmp_path_factory.mktemp("old"))


@pytest.fixture
def install_the_old_release(old_checkout, tmp_path):
    def install(commands, **server):
        target = stack.enter_context(two_releases(old_checkout, tmp_path, **server))
        target.shell(commands, cwd=old_checkout)
        target.wait_until_all_run(OLD)
        return target, Users(target.client)

    with contextlib.ExitStack() as stack:
        yield install


class Users:
    """Their pods, by name. Nothing makes one again, so one that is evicted is missed."""

    def __init__(self, client):
        self.client = client
        self.created = {}
        self._numbers = itertools.count()

    def pod(self, name, gpus=0, **fields):
        pod = self.client.create(make_pod(name, resources={GPU: gpus} if gpus else {}, **fields))
        self.created[name] = pod["metadata"]["uid"]
        return name

    def gang(self, name, members, gpus):
        self.create("PodGroup", {"name": name}, minMember=members)
        fields = {"labels": {"scheduling.x-k8s.io/pod-group": name}, "schedulerName": BATCH}
        return [self.pod(f"{name}-{n}", gpus, **fields) for n in range(members)]

    def create(self, kind, metadata, **spec):
        group = "pyscheduler.io" if kind == "Queue" else "scheduling.x-k8s.io"
        manifest = {"apiVersion": f"{group}/v1alpha1", "kind": kind, "metadata": metadata}
        return self.client.create(manifest | {"spec": spec})

    def add_node(self, name, gpus):
        self.client.create(make_node(name, pods=1000, resources={GPU: gpus}))

    def pods(self):
        found = self.client.list("Pod", fields=f"metadata.namespace!={NAMESPACE}")
        return {pod["metadata"]["name"]: pod for pod in found}

    def nodes(self):
        return {name: pod["spec"].get("nodeName") for name, pod in self.pods().items()}

    def wait_until_bound(self, *names):
        wait_for(lambda: all(map(self.nodes().get, names)), 90, f"{names} to be bound")

    def wait_until_told(self, reason, *names):
        def told():
            pods = self.pods()
            return all(condition(pods[n], "PodScheduled").get("reason") == reason for n in names)

        wait_for(told, 90, f"{names} to be told {reason}")

    def keep_submitting(self):
        """Small pods, so that there are Bindings to make while the leader changes."""

        def submit(stopping):
            while not stopping.wait(0.2):
                self.pod(f"small-{next(self._numbers)}")

        return in_the_background(submit)

    def wait_until_served(self):
        self.wait_until_bound(self.pod(f"small-{next(self._numbers)}"))
        self.wait_until_bound(*(name for name in self.created.copy() if name.startswith("small-")))


def assert_each_pod_was_bound_once_and_stayed(target, users):
    pods = users.pods()
    assert {name: pod["metadata"]["uid"] for name, pod in pods.items()} == users.created
    writes = Counter(
        (each["verb"], about.get("subresource"), about["name"], each["responseStatus"]["code"])
        for each in target.requests()
        if (about := each.get("objectRef", {})).get("resource") == "pods"
        and each["verb"] in ("create", "delete")
    )
    bound = [name for name, pod in pods.items() if "nodeName" in pod["spec"]]
    assert writes == Counter(("create", "binding", name, 201) for name in bound)
    for node in users.client.list("Node"):
        here = [p["spec"] for p in pods.values() if p["spec"].get("nodeName") == _name(node)]
        used = sum(int(s["containers"][0]["resources"].get("limits", {}).get(GPU, 0)) for s in here)
        assert used <= int(node["status"]["allocatable"].get(GPU, 0))


def _name(manifest):
    return manifest["metadata"]["name"]


def refused(target):
    """The resources of the requests that RBAC refused."""
    found = (each for each in target.requests() if each["responseStatus"]["code"] == 403)
    return {each["objectRef"]["resource"] for each in found}


@contextlib.contextmanager
def both_releases_are_ready_at_some_time(target):
    def look(stopping):
        while not stopping.wait(0.1):
            replicas = target.replicas()
            seen.append({replicas[name] for name in replicas if target.passes_its_probe(name)})

    seen = []
    with in_the_background(look):
        yield
    assert {OLD, NEW} in seen
    assert all(seen), "at some time no replica was ready"


@pytest.mark.parametrize("program", ["kubectl", "helm"])
def test_the_upgrade_and_the_rollback_lose_nothing(install_the_old_release, program):
    target, users = install_the_old_release(INSTALL[program])
    client = target.client
    users.add_node("gpu-1", 4)
    users.add_node("gpu-2", 4)
    client.create({"kind": "Namespace", "metadata": {"name": "team"}})
    quota = {"name": "team", "namespace": "team"}
    users.create("ElasticQuota", quota, min={GPU: 1}, max={GPU: 1})
    users.wait_until_bound(users.pod("lone", 1), *users.gang("runs", 2, gpus=2))
    users.wait_until_bound(users.pod("within", 1, namespace="team", schedulerName=BATCH))
    waiting = [users.pod("large", 8), *users.gang("waits", 3, gpus=2)]
    users.pod("beyond", 1, namespace="team", schedulerName=BATCH)
    users.wait_until_told("Unschedulable", *waiting, "beyond")
    before = users.nodes()

    def stored():
        kinds = ("PodGroup", "ElasticQuota")
        return [(o["metadata"]["uid"], o["spec"]) for kind in kinds for o in client.list(kind)]

    objects = stored()

    # The upgrade leaves each pod where it was, pending or not.
    *upgrade, add_the_profile = steps("From 0.1.0 to 0.2.0", program)
    with users.keep_submitting(), both_releases_are_ready_at_some_time(target):
        for step in upgrade:
            target.shell(step)
        target.wait_until_all_run(NEW)
    users.wait_until_served()
    users.wait_until_told("QuotaExceeded", "beyond")  # which 0.1.0 never says
    replicas = target.replicas()
    target.shell(add_the_profile)
    for replica in replicas:
        target.wait_for_log(replica, RELOADED)
    assert target.replicas() == replicas
    assert before.items() <= users.nodes().items()
    assert stored() == objects

    # The pending pods start once there is room, and the controller follows.
    users.add_node("gpu-3", 8)
    users.add_node("gpu-4", 8)
    users.wait_until_bound(*waiting)
    assert users.nodes()["beyond"] is None
    client.patch("ElasticQuota", "team", {"spec": {"min": {GPU: 2}, "max": {GPU: 2}}}, "team")
    users.wait_until_bound("beyond")
    wait_for(lambda: client.get("PodGroup", "waits")["status"].get("running") == 3, 90, "a status")

    # A Queue holds a team to its limit.
    def in_the_queue(name):
        labels = {"pyscheduler.io/queue": "vision"}
        return users.pod(name, 1, labels=labels, schedulerName="pyscheduler-gpu")

    def queue_uses(gpus):
        status = client.get("Queue", "vision").get("status", {})
        return status.get("used", {}).get(GPU) == str(gpus)

    queue = users.create("Queue", {"name": "vision"}, namespaces=["default"], limit={GPU: 1})
    users.wait_until_bound(in_the_queue("first"))
    users.wait_until_told("QuotaExceeded", in_the_queue("second"))
    wait_for(lambda: queue_uses(1), 90, "the Queue's status")
    assert refused(target) == set()

    # The rollback leaves the Queue, and 0.1.0 takes over what waits in its own profiles.
    waiting = users.gang("late", 2, gpus=8)
    users.wait_until_told("Unschedulable", *waiting)
    (rollback,) = steps("Rolling back to 0.1.0", program)
    with users.keep_submitting(), both_releases_are_ready_at_some_time(target):
        target.shell(rollback, cwd=target.old_checkout)
        target.wait_until_all_run(OLD)
    users.add_node("gpu-5", 16)
    users.wait_until_bound(*waiting)
    client.patch("Queue", "vision", {"spec": {"limit": {GPU: 2}}})
    users.wait_until_served()
    assert users.nodes()["second"] is None
    assert client.get("Queue", "vision")["metadata"]["uid"] == queue["metadata"]["uid"]

    # The same steps work a second time, over what the rollback has left.
    for step in upgrade:
        target.shell(step)
    target.wait_until_all_run(NEW)
    target.shell(add_the_profile)
    users.wait_until_bound("second")
    wait_for(lambda: queue_uses(2), 90, "the Queue's status")
    assert_each_pod_was_bound_once_and_stayed(target, users)


@pytest.mark.parametrize(
    ("install", "upgrade", "rollback"),
    [
        (PLAIN, PLAIN, PLAIN),
        (
            f"helm install {RELEASE} --create-namespace",
            f"helm upgrade {RELEASE} {KEEP_VALUES}",
            *steps("Rolling back to 0.1.0", "helm"),
        ),
    ],
    ids=["kubectl", "helm"],
)
def test_the_plain_install_upgrades_and_rolls_back_in_one_step(
    install_the_old_release, install, upgrade, rollback
):
    target, users = install_the_old_release(install)
    users.add_node("gpu-1", 1)
    users.wait_until_told("Unschedulable", users.pod("large", 8))

    with users.keep_submitting():
        target.shell(upgrade)
        target.wait_until_all_run(NEW)

    users.add_node("gpu-2", 8)
    users.wait_until_bound(*users.created)
    assert refused(target) == set()

    users.wait_until_told("Unschedulable", users.pod("late", 8))
    with users.keep_submitting():
        target.shell(rollback, cwd=target.old_checkout)
        target.wait_until_all_run(OLD)

    users.add_node("gpu-3", 8)
    users.wait_until_bound(*users.created)
    assert_each_pod_was_bound_once_and_stayed(target, users)


def test_a_plugin_holds_through_the_upgrade_and_the_rollback(install_the_old_release):
    target, users = install_the_old_release(WITH_PLUGIN)
    users.add_node("roomy", 0)  # so that the small pods fit, however long the rollouts take

    for release, checkout in ((NEW, CHECKOUT), (OLD, target.old_checkout)):
        label = f"after-{release}"
        choosy = users.pod(label, annotations={"require-node-label": label})
        users.wait_until_told("Unschedulable", choosy)

        with users.keep_submitting():
            target.shell(WITH_PLUGIN, cwd=checkout)
            target.wait_until_all_run(release)
        users.wait_until_served()
        assert users.nodes()[choosy] is None
        if release == NEW:  # a rollback takes rules away from replicas that still run
            assert refused(target) == set()

        target.client.patch("Node", "roomy", {"metadata": {"labels": {label: ""}}})
        users.wait_until_bound(choosy)
        assert users.nodes()[choosy] == "roomy"

    assert_each_pod_was_bound_once_and_stayed(target, users)


def test_a_gang_for_which_the_old_release_held_room_starts(install_the_old_release):
    target, users = install_the_old_release(INSTALL["kubectl"])
    members = users.gang("starved", 2, gpus=4)
    users.wait_until_told("Unschedulable", *members)
    users.add_node("gpu-1", 4)

    def a_new_pod_would_be_younger():
        """Ages are in whole seconds."""
        born = users.pods()[members[-1]]["metadata"]["creationTimestamp"]
        return datetime.now(UTC) > datetime.fromisoformat(born) + timedelta(seconds=1)

    def nominated():
        return [name for name, pod in users.pods().items() if "nominatedNodeName" in pod["status"]]

    wait_for(a_new_pod_would_be_younger)
    users.pod("younger", 1, node="gpu-2")
    users.add_node("gpu-2", 4)
    wait_for(lambda: nominated() == members, 120, "0.1.0 to hold room, which takes a minute")

    for step in steps("From 0.1.0 to 0.2.0", "kubectl")[:-1]:
        target.shell(step)
    target.wait_until_all_run(NEW)

    wait_for(lambda: not nominated(), 90, "the nominations to go, so that autoscalers see the gang")
    target.client.delete("Pod", "younger")
    del users.created["younger"]
    users.wait_until_bound(*members)
    assert_each_pod_was_bound_once_and_stayed(target, users)


def test_the_image_alone_schedules_but_has_no_queues(install_the_old_release):
    target, users = install_the_old_release(INSTALL["kubectl"])
    users.add_node("gpu-1", 4)

    target.shell(f"{IMAGE_ALONE}\n{ROLLOUT}")

    wait_for(
        lambda: target.replicas().keys() == target.running() - {*target.replicas("controller")}
    )
    users.wait_until_bound(users.pod("lone"), *users.gang("pair", 2, gpus=1))
    for replica in target.replicas():
        assert "devicetaintrules" in target.wait_for_log(replica, MISSING_PERMISSION)

    target.shell(
        "kubectl -n pyscheduler create configmap pyscheduler-config --dry-run=client -o yaml"
        " --from-file=deploy/gpu/config.yaml | kubectl replace -f -"
    )
    for replica in target.replicas():
        assert "could not list jobs" in target.wait_for_log(replica, "Could not reload")
    users.wait_until_served()

    # With the RBAC, but still with no CRD, there is only the queue `default`.
    target.shell("kubectl apply -k deploy/gpu")
    target.shell(f"kubectl -n pyscheduler rollout restart deployment/pyscheduler\n{ROLLOUT}")
    profile = {"schedulerName": "pyscheduler-gpu"}
    users.wait_until_bound(users.pod("in-no-queue", 1, **profile))
    users.pod("in-a-queue", 1, labels={"pyscheduler.io/queue": "vision"}, **profile)
    users.wait_until_told("QueueRefused", "in-a-queue")

    target.shell(steps("From 0.1.0 to 0.2.0", "kubectl")[0])
    users.create("Queue", {"name": "vision"}, namespaces=["default"])
    users.wait_until_bound("in-a-queue")
    assert_each_pod_was_bound_once_and_stayed(target, users)


def test_the_image_alone_stalls_where_taint_rules_are_served(install_the_old_release):
    target, users = install_the_old_release(
        PLAIN,
        feature_gates=["DRADeviceTaints"],
        apiserver_args=["--runtime-config=resource.k8s.io/v1alpha3=true"],
    )

    target.shell(IMAGE_ALONE)

    (new,) = wait_for(lambda: [name for name, tag in target.replicas().items() if tag == NEW])
    assert "devicetaintrules" in target.wait_for_log(new, MISSING_PERMISSION)
    users.wait_until_served()
    assert not target.passes_its_probe(new)
    assert Counter(target.replicas().values()) == {OLD: 2, NEW: 1}

    target.shell(PLAIN)

    target.wait_until_all_run(NEW)
    assert new in target.replicas()
    users.wait_until_served()
    assert_each_pod_was_bound_once_and_stayed(target, users)
