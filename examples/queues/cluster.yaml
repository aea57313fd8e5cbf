# Two departments of two teams each share 16 GPUs. vision has borrowed 8, and ads takes 4 back.
# As things stand, and once the scheduler has acted:
#   pyscheduler queues -f examples/queues/cluster.yaml
#   pyscheduler simulate --config examples/queues/config.yaml -f examples/queues/cluster.yaml
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-2}
status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}}
---
apiVersion: pyscheduler.io/v1alpha1
kind: Queue
metadata: {name: research}
spec:
  guaranteed: {nvidia.com/gpu: 8}
---
apiVersion: pyscheduler.io/v1alpha1
kind: Queue
metadata: {name: vision}
spec:
  parent: research
  namespaces: [vision]
  guaranteed: {nvidia.com/gpu: 4}
---
apiVersion: pyscheduler.io/v1alpha1
kind: Queue
metadata: {name: speech}
spec:
  parent: research
  namespaces: [speech]
  guaranteed: {nvidia.com/gpu: 4}
---
apiVersion: pyscheduler.io/v1alpha1
kind: Queue
metadata: {name: product}
spec:
  guaranteed: {nvidia.com/gpu: 8}
---
apiVersion: pyscheduler.io/v1alpha1
kind: Queue
metadata: {name: search}
spec:
  parent: product
  namespaces: [search]
  guaranteed: {nvidia.com/gpu: 4}
---
apiVersion: pyscheduler.io/v1alpha1
kind: Queue
metadata: {name: ads}
spec:
  parent: product
  namespaces: [ads]
  guaranteed: {nvidia.com/gpu: 4}
  limit: {nvidia.com/gpu: 6}
---
# Here a nodeName stands for a Job that is running already.
apiVersion: batch/v1
kind: Job
metadata: {name: pretrain, namespace: vision}
spec:
  parallelism: 2
  template:
    metadata: {labels: {pyscheduler.io/queue: vision}}
    spec:
      schedulerName: pyscheduler-gpu
      nodeName: gpu-1
      restartPolicy: Never
      containers: [{name: main, image: "trainer:1", resources: {limits: {nvidia.com/gpu: 4}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: sweep, namespace: vision}
spec:
  parallelism: 1
  template:
    metadata: {labels: {pyscheduler.io/queue: vision}}
    spec:
      schedulerName: pyscheduler-gpu
      nodeName: gpu-2
      restartPolicy: Never
      containers: [{name: main, image: "trainer:1", resources: {limits: {nvidia.com/gpu: 4}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: ranker, namespace: search}
spec:
  parallelism: 1
  template:
    metadata: {labels: {pyscheduler.io/queue: search}}
    spec:
      schedulerName: pyscheduler-gpu
      nodeName: gpu-2
      restartPolicy: Never
      containers: [{name: main, image: "trainer:1", resources: {limits: {nvidia.com/gpu: 4}}}]
---
# No GPU is free, but these 4 are within its team's guarantee.
apiVersion: batch/v1
kind: Job
metadata: {name: clicks, namespace: ads}
spec:
  parallelism: 2
  template:
    metadata: {labels: {pyscheduler.io/queue: ads}}
    spec:
      schedulerName: pyscheduler-gpu
      restartPolicy: Never
      containers: [{name: main, image: "trainer:1", resources: {limits: {nvidia.com/gpu: 2}}}]
