apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: set
spec:
  successPolicy: {operator: All, targetReplicatedJobs: [driver]}
  replicatedJobs:
  - name: driver
    template:
      spec:
        template:
          spec:
            containers: [{name: main, image: train, resources: {requests: {cpu: 1}}}]
  - name: workers
    replicas: 2
    template:
      spec:
        parallelism: 2
        completions: 2
        template:
          spec:
            containers: [{name: main, image: train, resources: {requests: {cpu: 1}}}]
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: llm
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 3
    workerTemplate:
      spec:
        containers: [{name: main, image: serve, resources: {requests: {cpu: 1}}}]
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: torch
spec:
  pytorchReplicaSpecs:
    Master:
      template:
        spec:
          containers: [{name: pytorch, image: train, resources: {requests: {cpu: 1}}}]
    Worker:
      replicas: 3
      template:
        spec:
          containers: [{name: pytorch, image: train, resources: {requests: {cpu: 1}}}]
---
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: mpi
spec:
  mpiReplicaSpecs:
    Launcher:
      template:
        spec:
          containers: [{name: main, image: mpi, resources: {requests: {cpu: 1}}}]
    Worker:
      replicas: 2
      template:
        spec:
          containers: [{name: main, image: mpi, resources: {requests: {cpu: 1}}}]
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ray
spec:
  headGroupSpec:
    template:
      spec:
        containers: [{name: ray, image: ray, resources: {requests: {cpu: 1}}}]
  workerGroupSpecs:
  - groupName: gpu
    replicas: 2
    minReplicas: 2
    maxReplicas: 2147483647
    numOfHosts: 2
    template:
      spec:
        containers: [{name: ray, image: ray, resources: {requests: {cpu: 1}}}]
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: vc
spec:
  tasks:
  - name: ps
    replicas: 1
    template:
      spec:
        containers: [{name: main, image: train, resources: {requests: {cpu: 1}}}]
  - name: worker
    replicas: 3
    template:
      spec:
        containers: [{name: main, image: train, resources: {requests: {cpu: 1}}}]
