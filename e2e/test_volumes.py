from e2e.cluster import HOSTNAME

SIZE = {"storage": "1Mi"}


def storage_class(sandbox, provisioner):
    sandbox.create_global(
        "StorageClass",
        sandbox.name,
        provisioner=provisioner,
        volumeBindingMode="WaitForFirstConsumer",
    )


def volume_on(sandbox, node, **fields):
    hostname = sandbox.cluster.get("Node", node)["metadata"]["labels"][HOSTNAME]
    term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [hostname]}]}
    spec = {
        "storageClassName": sandbox.name,
        "capacity": SIZE,
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/tmp"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    return sandbox.create_global("PersistentVolume", f"{sandbox.name}-{node}", spec=spec | fields)


def stateful_set(sandbox, replicas):
    claim = {
        "storageClassName": sandbox.name,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": SIZE},
    }
    mount = {"name": "data", "mountPath": "/data", "readOnly": True}
    sandbox.workload(
        "StatefulSet",
        "db",
        replicas,
        sandbox.pod_spec(container={"volumeMounts": [mount]}),
        serviceName="db",
        podManagementPolicy="Parallel",
        volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": claim}],
    )


def test_a_stateful_sets_pods_go_to_their_volumes_and_return_there(sandbox):
    storage_class(sandbox, "kubernetes.io/no-provisioner")
    node_of = {volume_on(sandbox, node): node for node in sandbox.nodes}
    stateful_set(sandbox, len(node_of))

    placed = sandbox.running("db", len(node_of))
    for pod, node in placed.items():
        claim = sandbox.get("PersistentVolumeClaim", f"data-{pod}")
        assert node_of[claim["spec"]["volumeName"]] == node

    old = sandbox.get("Pod", "db-0")["metadata"]["uid"]
    sandbox.delete("Pod", "db-0")
    sandbox.wait(lambda: old not in [p["metadata"]["uid"] for p in sandbox.pods("db")], "its end")
    assert sandbox.running("db", len(node_of)) == placed


def test_a_pod_waits_for_its_volume_to_be_provisioned_on_the_chosen_node(sandbox):
    def chosen_node():
        for claim in sandbox.cluster.list("PersistentVolumeClaim", sandbox.name):
            annotations = claim["metadata"].get("annotations", {})
            return annotations.get("volume.kubernetes.io/selected-node")
        return None

    storage_class(sandbox, "example.com/this-test")
    stateful_set(sandbox, 1)

    node = sandbox.wait(chosen_node, "a node to be chosen")
    assert "nodeName" not in sandbox.get("Pod", "db-0")["spec"]
    uid = sandbox.get("PersistentVolumeClaim", "data-db-0")["metadata"]["uid"]
    volume_on(sandbox, node, claimRef={"namespace": sandbox.name, "name": "data-db-0", "uid": uid})
    assert sandbox.running("db") == {"db-0": node}
