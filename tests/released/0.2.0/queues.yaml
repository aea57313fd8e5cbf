# Between them, these have every field of a Queue's spec.
apiVersion: pyscheduler.io/v1alpha1
kind: Queue
metadata: {name: research}
spec:
  nodeSelector: {example.com/pool: gpu}
  guaranteed: {nvidia.com/gpu: 16}
  minRuntime: 10m
---
apiVersion: pyscheduler.io/v1alpha1
kind: Queue
metadata: {name: vision}
spec:
  parent: research
  namespaces: [vision]
  guaranteed: {nvidia.com/gpu: 8, cpu: 1500m}
  limit: {nvidia.com/gpu: 16, memory: 64Gi}
  weight: 2
  dequeue: Backfill
---
apiVersion: pyscheduler.io/v1alpha1
kind: Queue
metadata: {name: speech}
spec:
  parent: research
  namespaces: ["*"]
  guaranteed: {nvidia.com/gpu: "8"}
  limit: {nvidia.com/gpu: 12}
  weight: 0.5
  dequeue: Strict
