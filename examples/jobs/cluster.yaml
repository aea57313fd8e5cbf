# Two Jobs with no PodGroup, and four GPUs: one runs whole while the other holds nothing.
#   pyscheduler simulate --config examples/jobs/config.yaml -f examples/jobs/cluster.yaml
apiVersion: v1
kind: Node
metadata: {name: gpu-node}
status:
  allocatable: {cpu: 32, memory: 128Gi, pods: 110, example.com/gpu: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: annotated}
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      annotations: {pyscheduler.io/gang-size: "3"}
    spec:
      schedulerName: pyscheduler
      restartPolicy: Never
      containers:
        - name: worker
          image: trainer:1
          resources: {limits: {example.com/gpu: 1}}
---
# With inferGangs, its parallelism is its size.
apiVersion: batch/v1
kind: Job
metadata: {name: inferred}
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      schedulerName: pyscheduler
      restartPolicy: Never
      containers:
        - name: worker
          image: trainer:1
          resources: {limits: {example.com/gpu: 1}}
