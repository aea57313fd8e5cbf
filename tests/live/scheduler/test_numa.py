from e2e.tools import DEPLOY
from pyscheduler.testing import make_node
from tests.support import forked
from tests.support.numa import guaranteed, topology

KIND = "NodeResourceTopology"
ENABLED = {"multiPoint": {"enabled": [{"name": "NodeResourceTopologyMatch"}]}}


def test_a_pod_that_fits_no_zone_waits_for_each_kind_of_cure(cluster, client, pods, start):
    client.create(make_node("n", cpu=32))
    scheduler = start({"profiles": [{"plugins": ENABLED}]})
    client.create(guaranteed("before-the-crd", 9))
    pods.wait_until_bound("before-the-crd")
    client.delete("Pod", "before-the-crd")
    scheduler.kill()  # sooner than wait for its next look at the kinds that are served

    crd = DEPLOY / "batch/crds/noderesourcetopologies.yaml"
    cluster.kubectl("create", "-f", crd)
    cluster.kubectl("wait", "--for=condition=Established", "-f", crd)
    client.create(topology("n", 4, 4))
    scheduler = start({"profiles": [{"plugins": ENABLED}]})

    def refused(name):
        client.create(guaranteed(name, 5))
        pods.wait_until_pending(name, "1 cannot align container")

    refused("a")
    config = cluster.write_scheduler_config({"profiles": [{"plugins": ENABLED}]})
    options = ["--kubeconfig", str(cluster.kubeconfig), "--config", str(config)]
    explained = forked.output("explain", "a", *options)
    finding = "container c0 needs 5 cpu in one NUMA zone: node-0 has 4 cpu; node-1 has 4 cpu"
    assert finding in " ".join(explained.split())
    client.patch(KIND, "n", {"zones": topology("n", 4, 6)["zones"]})
    pods.wait_until_bound("a")

    refused("b")  # by the reservation alone
    client.delete("Pod", "a")
    pods.wait_until_bound("b")

    scheduler.kill()
    start({"profiles": [{"plugins": ENABLED}]})
    refused("c")
    client.create(make_node("m", cpu=5))
    assert pods.wait_until_bound("c") == "m"

    refused("d")
    client.delete(KIND, "n")
    assert pods.wait_until_bound("d") == "n"
