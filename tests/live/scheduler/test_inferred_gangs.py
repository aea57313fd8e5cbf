"""`inferGangs` with the real Job controller and the shipped rights."""

from e2e.tools import DEPLOY, kustomize
from pyscheduler.testing import wait_for
from tests.support.batch import GPU, gpu_pod, slots
from tests.support.jobs import INFER_CONFIG
from tests.support.rules import namespace

RIGHTS = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")


def test_a_job_starts_whole_and_its_last_wave_starts_after_a_restart(cluster, client, pods, start):
    def pending_or_running():
        return [pod for pod in client.list("Pod") if pod["status"]["phase"] != "Succeeded"]

    def wait_for_pods(count, *, bound):
        def names():
            found = [pod for pod in pending_or_running() if ("nodeName" in pod["spec"]) == bound]
            return len(found) == count and [pod["metadata"]["name"] for pod in found]

        return wait_for(names, 30, f"{count} pods with bound={bound}")

    shipped = [each for (kind, _), each in kustomize(DEPLOY / "batch").items() if kind in RIGHTS]
    client.create(namespace("pyscheduler"))
    client.create_all([*shipped, *slots("a", "b")])
    token = cluster.service_account_token("pyscheduler", "pyscheduler")
    kubeconfig = cluster.write_kubeconfig(token=token)
    cluster.start_controllers(["job"])
    scheduler = start(INFER_CONFIG, kubeconfig=kubeconfig)

    template = {"spec": gpu_pod("worker", restartPolicy="Never")["spec"]}
    spec = {"parallelism": 3, "completions": 4, "template": template}
    client.create({"kind": "Job", "metadata": {"name": "train"}, "spec": spec})
    for name in wait_for_pods(3, bound=False):
        pods.wait_until_pending(name, f'gang "train" waits: 2 of 3 fit: 1 lacks {GPU}')
    client.create_all(slots("c"))
    first_wave = wait_for_pods(3, bound=True)

    # Nothing but the Job's status is left to say that three have succeeded.
    scheduler.kill()
    for name in first_wave:
        client.patch("Pod", name, {"status": {"phase": "Succeeded"}}, subresource="status")
    wait_for(lambda: client.get("Job", "train")["status"].get("succeeded") == 3, 30)
    for name in first_wave:
        client.delete("Pod", name)
    (last,) = wait_for_pods(1, bound=False)
    start(INFER_CONFIG, kubeconfig=kubeconfig)
    pods.wait_until_bound(last)
