# Three pods of 4 CPUs fit the node's 12, but each of its two zones takes only one.
apiVersion: v1
kind: Node
metadata: {name: worker}
status: {allocatable: {cpu: "12", memory: 32Gi, pods: "110"}}
---
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata: {name: worker}
attributes:
- {name: topologyManagerPolicy, value: single-numa-node}
- {name: topologyManagerScope, value: container}
zones:
- name: node-0
  type: Node
  resources:
  - {name: cpu, capacity: "6", allocatable: "6", available: "6"}
  - {name: memory, capacity: 16Gi, allocatable: 16Gi, available: 16Gi}
- name: node-1
  type: Node
  resources:
  - {name: cpu, capacity: "6", allocatable: "6", available: "6"}
  - {name: memory, capacity: 16Gi, allocatable: 16Gi, available: 16Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: router}
spec:
  replicas: 3
  selector: {matchLabels: {app: router}}
  template:
    metadata: {labels: {app: router}}
    spec:
      schedulerName: pyscheduler
      containers:
      - name: main
        image: registry.k8s.io/pause:3.10
        resources:
          requests: {cpu: "4", memory: 1Gi}
          limits: {cpu: "4", memory: 1Gi}
