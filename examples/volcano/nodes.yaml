# Room for the Job's four workers, for a run with no cluster.
apiVersion: v1
kind: Node
metadata: {name: first}
status:
  allocatable: {cpu: 3, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata: {name: second}
status:
  allocatable: {cpu: 1, memory: 16Gi, pods: 110}
