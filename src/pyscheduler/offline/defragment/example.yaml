# Four nodes of eight GPUs. Six notebooks are spread over all of them, so a job that needs two
# whole nodes waits beside 26 free GPUs.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata: {name: gpu-1}
  status: &node
    allocatable: {cpu: 96, memory: 768Gi, pods: 110, nvidia.com/gpu: 8}
- apiVersion: v1
  kind: Node
  metadata: {name: gpu-2}
  status: *node
- apiVersion: v1
  kind: Node
  metadata: {name: gpu-3}
  status: *node
- apiVersion: v1
  kind: Node
  metadata: {name: gpu-4}
  status: *node
- apiVersion: v1
  kind: Pod
  metadata:
    name: notebook-a
    ownerReferences: &owners
    - {apiVersion: apps/v1, kind: ReplicaSet, name: notebook, uid: notebook, controller: true}
  spec:
    nodeName: gpu-1
    schedulerName: pyscheduler-gpu
    containers: &containers
    - name: notebook
      image: notebook:1
      resources: {requests: {cpu: 4, memory: 32Gi}, limits: {nvidia.com/gpu: 1}}
- apiVersion: v1
  kind: Pod
  metadata:
    name: notebook-b
    ownerReferences: *owners
  spec: {nodeName: gpu-2, schedulerName: pyscheduler-gpu, containers: *containers}
- apiVersion: v1
  kind: Pod
  metadata:
    name: notebook-c
    ownerReferences: *owners
  spec: {nodeName: gpu-2, schedulerName: pyscheduler-gpu, containers: *containers}
- apiVersion: v1
  kind: Pod
  metadata:
    name: notebook-d
    ownerReferences: *owners
    annotations: {karpenter.sh/do-not-disrupt: "true"}
  spec: {nodeName: gpu-3, schedulerName: pyscheduler-gpu, containers: *containers}
- apiVersion: v1
  kind: Pod
  metadata:
    name: notebook-e
    ownerReferences: *owners
  spec: {nodeName: gpu-4, schedulerName: pyscheduler-gpu, containers: *containers}
- apiVersion: v1
  kind: Pod
  metadata:
    name: notebook-f
    ownerReferences: *owners
  spec: {nodeName: gpu-4, schedulerName: pyscheduler-gpu, containers: *containers}
- apiVersion: batch/v1
  kind: Job
  metadata: {name: train}
  spec:
    parallelism: 2
    template:
      metadata:
        annotations: {pyscheduler.io/gang-size: "2"}
      spec:
        schedulerName: pyscheduler-gpu
        restartPolicy: Never
        containers:
        - name: train
          image: train:1
          resources: {requests: {cpu: 64, memory: 512Gi}, limits: {nvidia.com/gpu: 8}}
