from collections import Counter

import urllib3

from e2e.prometheus import start_prometheus
from pyscheduler.testing import make_node, make_pod, wait_for
from tests.support.crds import crd
from tests.support.load import serving

CPU, MEMORY = "instance:node_cpu:ratio", "instance:node_memory_utilisation:ratio"
PLUGINS = {"packing": "TargetLoadPacking", "risk": "LoadVariationRiskBalancing"}


def profile(name, **args):
    return {
        "schedulerName": name,
        "plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": PLUGINS[name]}]}},
        "pluginConfig": [{"name": PLUGINS[name], "args": args}],
    }


def scrape_exporter(cluster, folder, exporter_port):
    targets = [{"targets": [f"127.0.0.1:{exporter_port}"]}]
    job = {"job_name": "nodes", "honor_labels": True, "static_configs": targets}
    config = {"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]}
    _, port = start_prometheus(cluster, folder, config)
    return f"http://127.0.0.1:{port}"


def test_a_burst_shares_the_idle_nodes_that_prometheus_knows(
    cluster, client, pods, start, tmp_path
):
    load = {"hot": 0.9, "idle-1": 0.0, "idle-2": 0.0, "fell-silent": 0.0}
    targets = {"idle-1": "192.0.2.1", "idle-2": "[2001:db8::1]"}
    for name in load:
        node = make_node(name, cpu=10)
        if name in targets:
            address = {"type": "InternalIP", "address": targets[name].strip("[]")}
            node["status"]["addresses"] = [address]
        client.create(node)

    def export(_request):
        lines = (
            f'{series}{{instance="{targets.get(node, node)}:9100"}} {value}\n'
            for node, cpu in list(load.items())
            for series, value in ((CPU, cpu), (MEMORY, 0.0))
        )
        return 200, "".join(lines)

    with serving(export) as port:
        address = scrape_exporter(cluster, tmp_path, port)

        def series_count():
            reply = urllib3.request("GET", f"{address}/api/v1/query", fields={"query": CPU})
            return len(reply.json()["data"]["result"])

        provider = {"type": "Prometheus", "address": address, "token": "s3cret"}
        scheduler = start({"profiles": [profile(p, metricProvider=provider) for p in PLUGINS]})
        wait_for(lambda: series_count() == 4)
        del load["fell-silent"]  # its average stays in the window
        wait_for(lambda: series_count() == 3)

        def measured(name):
            return scheduler.metric("scheduler_load_measured_nodes", profile=name)

        # The first pod starts the fetching, and does not wait long for it.
        for name in PLUGINS:
            client.create(make_pod("first", schedulerName=name))
            pods.wait_until_bound("first")
            client.delete("Pod", "first")
        wait_for(lambda: [*map(measured, PLUGINS)] == [3, 3])

        for name in PLUGINS:
            burst = [f"{name}-{number}" for number in range(8)]
            client.create_all(make_pod(p, resources={"cpu": 1}, schedulerName=name) for p in burst)
            assert Counter(map(pods.wait_until_bound, burst)) == {"idle-1": 4, "idle-2": 4}
            for pod in burst:
                client.delete("Pod", pod)

    configz = scheduler.get("/configz", {"Authorization": f"Bearer {cluster.token}"}).data.decode()
    assert address in configz
    assert "s3cret" not in configz + scheduler.log()


def test_the_metrics_api_is_read_once_it_is_served(client, pods, start):
    client.create_all(make_node(name, cpu=10) for name in ("hot", "idle"))
    scheduler = start({"profiles": [profile("packing", refreshInterval="1s")]})
    client.create(make_pod("blind", schedulerName="packing"))
    pods.wait_until_bound("blind")
    wait_for(lambda: scheduler.log_entries("Could not fetch node load"))

    # A custom resource at the same path stands in for metrics-server.
    definition = crd("metrics.k8s.io/v1beta1", "NodeMetrics", "nodes", "Cluster")
    definition["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for a test"}
    client.create(definition)
    wait_for(lambda: scheduler.log_entries("No node has a fresh reading of its load"))
    header = {"apiVersion": "metrics.k8s.io/v1beta1", "kind": "NodeMetrics"}
    for name, cpu in (("hot", "8000000000n"), ("idle", "12m")):
        client.create(header | {"metadata": {"name": name}, "usage": {"cpu": cpu}})
    wait_for(lambda: scheduler.metric("scheduler_load_measured_nodes") == 2)
    client.create(make_pod("informed", schedulerName="packing"))
    assert pods.wait_until_bound("informed") == "idle"
