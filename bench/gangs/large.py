"""One large gang, on the real engine and a cluster in memory."""

from functools import partial

from bench.gangs.objects import GPUS_PER_NODE, gang, gpu_nodes, gpu_pod, running
from bench.tenants.harness import Case, Cluster
from bench.tenants.manifests import GPU, quota

MEMBERS = 4_000


def reclaim(run):
    """Every GPU is in use, and each of the other teams has borrowed a few."""
    nodes, teams, size = run.size(2_000), run.size(200), run.size(800)
    each = (nodes * GPUS_PER_NODE - size) // teams
    with Cluster(gpu_nodes(nodes), batch=True) as cluster:
        cluster.add(*(quota(f"team-{n}", {GPU: str(each)}) for n in range(teams)))
        cluster.add(quota("owner", {GPU: str(size)}))
        cluster.add(*running(nodes, lambda number: f"team-{number % teams}"))
        group, *members = gang("job", size, "owner")
        cost = run.meter(partial(cluster.add, group, *members))
        cluster.advance(10)
        assert len(_bound(cluster, "job-")) == size
        assert len(_bound(cluster, "running-")) == nodes * GPUS_PER_NODE - size
        return cost


def clear_a_rack(run):
    """Every GPU is in use, and any of the racks would do."""
    nodes, size = gpu_nodes(run.size(2_000)), run.size(100)
    for number, node in enumerate(nodes):
        node["metadata"]["labels"]["rack"] = f"r{number * 80 // len(nodes)}"
    with Cluster(nodes, batch=True) as cluster:
        cluster.add(*running(len(nodes)))
        one_rack = {"pyscheduler.io/required-topology": "rack"}
        cost = run.meter(partial(cluster.add, *gang("job", size, annotations=one_rack, priority=1)))
        cluster.advance(10)
        hosts = {pod["spec"]["nodeName"] for pod in _bound(cluster, "job-")}
        labels = (node["metadata"]["labels"] for node in nodes if node["metadata"]["name"] in hosts)
        assert len({each["rack"] for each in labels}) == 1
        assert len(_bound(cluster, "running-")) == len(nodes) * GPUS_PER_NODE - size
        return cost


def fits(run):
    def cost(manifests):
        with Cluster(gpu_nodes(size // GPUS_PER_NODE), batch=True) as cluster:
            cost = run.meter(partial(cluster.add, *manifests))
            assert len(_bound(cluster)) == size
            return cost

    size = run.size(MEMBERS)
    costs = [
        (cost(gang("job", size)), cost([gpu_pod(f"job-{n}") for n in range(size)]))
        for _ in range(run.repeats)
    ]
    together, alone = map(min, zip(*costs, strict=True))
    return together / alone


def one_node_short(run):
    """The attempt that follows the PodGroup's arrival, with a message for each member."""
    group, *members = gang("job", run.size(MEMBERS))
    with Cluster(gpu_nodes(len(members) // GPUS_PER_NODE - 1), batch=True) as cluster:
        cluster.add(*members)
        cluster.advance(15)
        cost = run.meter(partial(cluster.add, group))
        (condition,) = cluster.store.find("Pod", "default", "job-0")["status"]["conditions"]
        assert f"{len(members) - GPUS_PER_NODE} of {len(members)} fit" in condition["message"]
        return cost


def ungated_one_by_one(run):
    def cost(size):
        def ungate():
            for member in members:
                stored = cluster.store.find("Pod", "default", member["metadata"]["name"])
                cluster.store.merge(stored, {"spec": {"schedulingGates": None}})
                cluster.advance(0.02)
            cluster.advance(15)

        group, *members = gang("job", size, schedulingGates=[{"name": "example.com/hold"}])
        with Cluster(gpu_nodes(run.size(MEMBERS) // GPUS_PER_NODE), batch=True) as cluster:
            cluster.add(group, *members)
            cost = run.meter(ungate)
            assert len(_bound(cluster)) == size
            return cost / size

    return cost(run.size(MEMBERS)) / cost(run.size(MEMBERS) // 4)


def spares_with_roles(run):
    size = run.size(MEMBERS)
    group, *members = gang("job", size)
    group["spec"] |= {"minMember": size // 2, "minTaskMember": {"worker": size // 2}}
    for pod in members:
        pod["metadata"]["annotations"] = {"volcano.sh/task-spec": "worker"}
    with Cluster(gpu_nodes(size // GPUS_PER_NODE), batch=True) as cluster:
        cost = run.meter(partial(cluster.add, group, *members))
        assert len(_bound(cluster)) == size
        return cost


def _bound(cluster, prefix=""):
    pods = (pod for pod in cluster.store.objects("Pod") if "nodeName" in pod["spec"])
    return [pod for pod in pods if pod["metadata"]["name"].startswith(prefix)]


RATIOS = [
    Case("fits", "A gang of 4,000 over the same pods alone, in CPU", 1.1, fits),
    Case(
        "ungated",
        "CPU per member of a gang of 4,000 that is ungated one by one, over that of 1,000",
        1.3,
        ungated_one_by_one,
    ),
]
SECONDS = [
    Case(
        "reclaim",
        "CPU seconds for a gang of 800 to reclaim among 2,000 nodes, 16,000 pods and 200 quotas",
        5,
        reclaim,
    ),
    Case(
        "rack",
        "CPU seconds for a gang of 100 to clear one of 80 racks, among 16,000 pods",
        1,
        clear_a_rack,
    ),
    Case(
        "roles",
        "CPU seconds for a gang of 4,000 that needs 2,000 of one role, and has the rest to spare",
        5,
        spares_with_roles,
    ),
    Case(
        "short", "CPU seconds to refuse a gang of 4,000 that is a node short", 0.5, one_node_short
    ),
]
