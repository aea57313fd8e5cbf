# A small cluster for `pyscheduler replay --example`: 64 GPUs in two racks, shared by four teams.
# The week of jobs in example.csv is made up.
apiVersion: v1
kind: NodeList
items:
  - metadata: {name: gpu-a1, labels: {kubernetes.io/hostname: gpu-a1, rack: a}}
    status: &eight-gpus
      allocatable: {cpu: 96, memory: 768Gi, pods: 110, nvidia.com/gpu: 8}
  - metadata: {name: gpu-a2, labels: {kubernetes.io/hostname: gpu-a2, rack: a}}
    status: *eight-gpus
  - metadata: {name: gpu-a3, labels: {kubernetes.io/hostname: gpu-a3, rack: a}}
    status: *eight-gpus
  - metadata: {name: gpu-a4, labels: {kubernetes.io/hostname: gpu-a4, rack: a}}
    status: *eight-gpus
  - metadata: {name: gpu-b1, labels: {kubernetes.io/hostname: gpu-b1, rack: b}}
    status: *eight-gpus
  - metadata: {name: gpu-b2, labels: {kubernetes.io/hostname: gpu-b2, rack: b}}
    status: *eight-gpus
  - metadata: {name: gpu-b3, labels: {kubernetes.io/hostname: gpu-b3, rack: b}}
    status: *eight-gpus
  - metadata: {name: gpu-b4, labels: {kubernetes.io/hostname: gpu-b4, rack: b}}
    status: *eight-gpus
---
apiVersion: pyscheduler.io/v1alpha1
kind: Queue
metadata: {name: language}
spec:
  namespaces: [language]
  guaranteed: {nvidia.com/gpu: 24}
  minRuntime: 2h
---
apiVersion: pyscheduler.io/v1alpha1
kind: Queue
metadata: {name: vision}
spec:
  namespaces: [vision]
  guaranteed: {nvidia.com/gpu: 16}
  minRuntime: 2h
---
apiVersion: pyscheduler.io/v1alpha1
kind: Queue
metadata: {name: speech}
spec:
  namespaces: [speech]
  guaranteed: {nvidia.com/gpu: 8}
  minRuntime: 2h
---
apiVersion: pyscheduler.io/v1alpha1
kind: Queue
metadata: {name: robotics}
spec:
  namespaces: [robotics]
  guaranteed: {nvidia.com/gpu: 8}
  minRuntime: 2h
