"""Jobs and their pods, with the labels and owner references that their operators give them."""

from tests.support.batch import BATCH_PLUGINS, gpu_pod

SIZE = "pyscheduler.io/gang-size"
JOB_SET = "jobset.sigs.k8s.io/"
LWS = "leaderworkerset.sigs.k8s.io/"
KUBEFLOW = "training.kubeflow.org/"
INFERRING = {"name": "Coscheduling", "args": {"inferGangs": True}}
INFER_CONFIG = {"profiles": [{"plugins": BATCH_PLUGINS, "pluginConfig": [INFERRING]}]}


def owner(api_version, kind, name, spec=None, **metadata):
    metadata = {"name": name, "namespace": "default", "uid": f"uid-of-{name}", **metadata}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec or {}}


def pod_of(controller, name, labels=None, annotations=None, **fields):
    pod = gpu_pod(name, labels=labels, annotations=annotations, **fields)
    reference = {key: controller[key] for key in ("apiVersion", "kind")}
    reference |= {key: controller["metadata"][key] for key in ("name", "uid")}
    pod["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    return pod


def pods_of(controller, numbers, **fields):
    numbers = range(numbers) if isinstance(numbers, int) else numbers
    return [pod_of(controller, f"{controller['metadata']['name']}-{n}", **fields) for n in numbers]


def stating(size, pods):
    for pod in pods:
        pod["metadata"]["annotations"][SIZE] = str(size)
    return pods


def job(name, parallelism, completions=None, **metadata):
    spec = {"parallelism": parallelism, "completions": completions}
    return owner("batch/v1", "Job", name, spec, **metadata)


def replicated(name, replicas, parallelism, **fields):
    pods = {"spec": gpu_pod("worker")["spec"]}
    template = {"spec": {"parallelism": parallelism, "completions": parallelism, "template": pods}}
    return {"name": name, "replicas": replicas, "template": template, **fields}


def job_set(*jobs, annotations=None, **spec):
    spec["replicatedJobs"] = jobs
    return owner("jobset.x-k8s.io/v1alpha2", "JobSet", "set", spec, annotations=annotations)


def job_in_set(name, index, size, attempt=0):
    labels = {
        f"{JOB_SET}jobset-name": "set",
        f"{JOB_SET}jobset-uid": "uid-of-set",
        f"{JOB_SET}replicatedjob-name": name,
        f"{JOB_SET}job-index": str(index),
        f"{JOB_SET}restart-attempt": str(attempt),
    }
    uid = f"{name}-{index}-{attempt}"
    return job(f"set-{name}-{index}", size, size, labels=labels, uid=uid)


def job_set_pods(name, replicas, indexes, attempt=0, annotations=None):
    children = [job_in_set(name, index, len(indexes), attempt) for index in range(replicas)]
    return [
        pod_of(
            child,
            f"{child['metadata']['uid']}-{index}",
            child["metadata"]["labels"],
            {"batch.kubernetes.io/job-completion-index": str(index), **(annotations or {})},
        )
        for child in children
        for index in indexes
    ]


def leader_worker_set(size, annotations=None, worker_gpus=1, **spec):
    template = {"spec": gpu_pod("worker", gpus=worker_gpus)["spec"]}
    spec["leaderWorkerTemplate"] = {"size": size, "workerTemplate": template}
    api_version = "leaderworkerset.x-k8s.io/v1"
    return owner(api_version, "LeaderWorkerSet", "lws", spec, annotations=annotations)


def group_pods(group, size):
    """The leader first. The leaders share a StatefulSet, and each group's workers have one."""
    return [
        pod_of(
            owner("apps/v1", "StatefulSet", f"lws-{group}" if index else "lws"),
            f"lws-{group}-{index}" if index else f"lws-{group}",
            {
                f"{LWS}name": "lws",
                f"{LWS}group-index": str(group),
                f"{LWS}worker-index": str(index),
            },
            {f"{LWS}size": str(size)},
        )
        for index in range(size)
    ]


def pytorch_job(workers, **spec):
    spec["pytorchReplicaSpecs"] = {"Master": {}, "Worker": {"replicas": workers}}
    return owner("kubeflow.org/v1", "PyTorchJob", "torch", spec)


def pytorch_pods(workers):
    """The master first."""
    roles = [("master", 0), *(("worker", index) for index in range(workers))]
    return [
        pod_of(
            pytorch_job(workers),
            f"torch-{role}-{index}",
            {f"{KUBEFLOW}job-name": "torch", f"{KUBEFLOW}replica-type": role},
        )
        for role, index in roles
    ]


def mpi_job(workers, uid="uid-of-mpi", **spec):
    spec["mpiReplicaSpecs"] = {"Launcher": {}, "Worker": {"replicas": workers}}
    return owner("kubeflow.org/v2beta1", "MPIJob", "mpi", spec, uid=uid)


def mpi_pods(workers, uid="uid-of-mpi"):
    """The launcher first, which is the pod of a Job."""
    labels = {f"{KUBEFLOW}job-name": "mpi", f"{KUBEFLOW}operator-name": "mpi-operator"}
    launcher, worker = (labels | {f"{KUBEFLOW}job-role": role} for role in ("launcher", "worker"))
    return [
        pod_of(job("mpi-launcher", 1), f"{uid}-launcher", launcher),
        *(pod_of(mpi_job(workers, uid), f"{uid}-worker-{n}", worker) for n in range(workers)),
    ]


def ray_cluster(autoscaling=False, **group):
    spec = {"workerGroupSpecs": [{"groupName": "gpu", **group}]}
    return owner("ray.io/v1", "RayCluster", "ray", spec | {"enableInTreeAutoscaling": autoscaling})


def ray_pods(workers):
    """The head first."""
    roles = [("head", "headgroup"), *[("worker", "gpu")] * workers]
    return [
        pod_of(
            ray_cluster(),
            f"ray-{node_type}-{number}",
            {"ray.io/cluster": "ray", "ray.io/node-type": node_type, "ray.io/group": group},
        )
        for number, (node_type, group) in enumerate(roles)
    ]
