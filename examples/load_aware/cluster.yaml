# No node has a pod's request on it, but one is busy and one reports nothing.
apiVersion: v1
kind: Node
metadata: {name: hot}
status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
---
apiVersion: metrics.k8s.io/v1beta1
kind: NodeMetrics
metadata: {name: hot}
usage: {cpu: "7", memory: 4Gi}
---
apiVersion: v1
kind: Node
metadata: {name: idle-1}
status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
---
apiVersion: metrics.k8s.io/v1beta1
kind: NodeMetrics
metadata: {name: idle-1}
usage: {cpu: "200m", memory: 4Gi}
---
apiVersion: v1
kind: Node
metadata: {name: idle-2}
status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
---
apiVersion: metrics.k8s.io/v1beta1
kind: NodeMetrics
metadata: {name: idle-2}
usage: {cpu: "200m", memory: 4Gi}
---
apiVersion: v1
kind: Node
metadata: {name: silent}
status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: work}
spec:
  parallelism: 6
  template:
    spec:
      schedulerName: pyscheduler
      restartPolicy: Never
      containers:
      - name: main
        image: registry.k8s.io/pause:3.10
        resources:
          requests: {cpu: "1", memory: 1Gi}
          limits: {cpu: "1", memory: 1Gi}
