# Two jobs of three workers each, and four GPUs: one job runs whole while the other holds nothing.
#   pyscheduler simulate --config examples/gangs/config.yaml -f examples/gangs/cluster.yaml
apiVersion: v1
kind: Node
metadata: {name: gpu-node}
status:
  allocatable: {cpu: 32, memory: 128Gi, pods: 110, example.com/gpu: 4}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: first}
spec: {minMember: 3}
---
apiVersion: batch/v1
kind: Job
metadata: {name: first}
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: first}
    spec:
      schedulerName: pyscheduler
      restartPolicy: Never
      containers:
        - name: worker
          image: trainer:1
          resources: {limits: {example.com/gpu: 1}}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: second}
spec: {minMember: 3}
---
apiVersion: batch/v1
kind: Job
metadata: {name: second}
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: second}
    spec:
      schedulerName: pyscheduler
      restartPolicy: Never
      containers:
        - name: worker
          image: trainer:1
          resources: {limits: {example.com/gpu: 1}}
