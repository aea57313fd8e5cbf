"""Where the API server's priority and fairness puts a ServiceAccount's requests."""

from prometheus_client.parser import text_string_to_metric_families

from pyscheduler.testing import wait_for

_HEADERS = {
    "FlowSchema": "X-Kubernetes-PF-FlowSchema-UID",
    "PriorityLevelConfiguration": "X-Kubernetes-PF-PriorityLevel-UID",
}


def assert_only_the_lease_has_priority(cluster, name, namespace):
    """`name` is that of the ServiceAccount, its Lease and its FlowSchema."""

    def classified(path):
        headers = cluster.headers_of(path, f"system:serviceaccount:{namespace}:{name}")
        return tuple(
            each["metadata"]["name"]
            for kind, header in _HEADERS.items()
            for each in cluster.list(kind)
            if each["metadata"]["uid"] == headers[header]
        )

    def dispatched():
        labels = {"flow_schema": name, "priority_level": "leader-election"}
        metric = "apiserver_flowcontrol_dispatched_requests_total"
        lines = cluster.kubectl("get", "--raw=/metrics").splitlines(keepends=True)
        families = text_string_to_metric_families("".join(x for x in lines if metric in x))
        return sum(each.value for f in families for each in f.samples if each.labels == labels)

    lease = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}"
    wait_for(lambda: classified(lease) == (name, "leader-election"), 90, "the Lease's own flow")
    assert "leader-election" not in classified("/api/v1/pods?limit=1")
    # From here on we ask nothing in its name, so what is counted is the replicas' own.
    before = dispatched()
    wait_for(lambda: dispatched() > before, 90, "a renewal in that flow")
