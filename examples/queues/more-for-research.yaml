# A change to try on cluster.yaml: 4 of product's guaranteed GPUs go to research, so vision keeps
# what it has, and ads waits. Give simulate this file after that one, with another -f.
apiVersion: pyscheduler.io/v1alpha1
kind: Queue
metadata: {name: research}
spec:
  guaranteed: {nvidia.com/gpu: 12}
---
apiVersion: pyscheduler.io/v1alpha1
kind: Queue
metadata: {name: product}
spec:
  guaranteed: {nvidia.com/gpu: 4}
---
apiVersion: pyscheduler.io/v1alpha1
kind: Queue
metadata: {name: ads}
spec:
  parent: product
  namespaces: [ads]
  limit: {nvidia.com/gpu: 6}
