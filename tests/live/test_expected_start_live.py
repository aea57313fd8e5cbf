"""The expected start on a real control plane, for an administrator and for a namespace's user."""

import gc
import json
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from pyscheduler.cli.explain import explain
from pyscheduler.cli.queues import queues
from pyscheduler.cli.snapshot import snapshot
from pyscheduler.offline.tables.times import timestamp
from pyscheduler.telemetry import logs
from pyscheduler.testing import wait_for
from tests.support import crds
from tests.support.queues import gpu_nodes, queue, sharing_config, team_pods
from tests.support.rules import namespace


@pytest.fixture
def run():
    """In this process, which saves a second or more for each command."""
    threshold = gc.get_threshold()
    yield lambda command, *args, stdin=None: CliRunner().invoke(command, [*map(str, args)], stdin)
    gc.set_threshold(*threshold)
    logs.structlog.reset_defaults()


def user_of_a(cluster):
    def allow(kind, group, resource, **where):
        header = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "u", **where}}
        rules = [{"apiGroups": [group], "resources": [resource], "verbs": ["list"]}]
        subjects = [{"kind": "ServiceAccount", "name": "u", "namespace": "a"}]
        binding = {"subjects": subjects, "roleRef": {"kind": kind, "name": "u"}}
        cluster.client.create(header | {"kind": kind, "rules": rules})
        cluster.client.create(header | {"kind": f"{kind}Binding"} | binding)

    metadata = {"name": "u", "namespace": "a"}
    cluster.client.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    allow("Role", "", "pods", namespace="a")
    allow("ClusterRole", "pyscheduler.io", "queues")
    return cluster.write_kubeconfig(token=cluster.service_account_token("u", "a"), namespace="a")


def test_every_way_of_reading_gives_the_same_start(cluster, run_scheduler, run):
    client, began = cluster.client, datetime.now(UTC) - timedelta(minutes=40)
    start = timestamp(began + timedelta(hours=2))
    crds.install(client, crds.QUEUE_CRD)
    client.create_all([*gpu_nodes(1, 4), namespace("a"), queue("a", dequeue="Backfill")])
    user, admin = ("--kubeconfig", user_of_a(cluster)), ("--kubeconfig", cluster.kubeconfig)
    client.create(*team_pods("a", 1, 2, namespace="a", node="node-0", activeDeadlineSeconds=7200))
    status = {"status": {"startTime": timestamp(began)}}
    client.replace(client.get("Pod", "a-0", "a") | status, subresource="status")
    client.create(*team_pods("a", 1, 4, first=1, namespace="a"))
    config = "--config", cluster.write_scheduler_config(sharing_config())
    untold = run(snapshot, *admin).stdout
    run_scheduler(sharing_config())

    row = f"{start} (in 1 h "
    wait_for(lambda: row in run(queues, *user).stdout, what="the namespace's user to see it")
    assert row in run(queues, *admin).stdout
    assert f"{start}\n" in run(queues, "-f", "-", *config, stdin=untold).stdout
    (long,) = team_pods("a", 1, 2, first=2, namespace="a")
    answer = run(explain, "-f", "-", "-o", "json", *admin, *config, stdin=json.dumps(long))
    promised = {"job": "a/a-1", "queue": "a", "start": start}
    assert json.loads(answer.stdout)["promisedRoom"] == promised
