# Each team is guaranteed two GPUs. Research may borrow the other two while serving leaves them idle.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata: {name: gpus, namespace: research}
spec:
  min: {example.com/gpu: 2}
  max: {example.com/gpu: 4}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata: {name: gpus, namespace: serving}
spec:
  min: {example.com/gpu: 2}
  max: {example.com/gpu: 2}
