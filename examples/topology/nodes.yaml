# Two blocks, whose racks have the same names. Each node has room for one worker.
apiVersion: v1
kind: Node
metadata: {name: b1-r1-a, labels: {example.com/block: b1, example.com/rack: r1}}
status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110, example.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: b1-r1-b, labels: {example.com/block: b1, example.com/rack: r1}}
status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110, example.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: b1-r1-c, labels: {example.com/block: b1, example.com/rack: r1}}
status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110, example.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: b1-r2-a, labels: {example.com/block: b1, example.com/rack: r2}}
status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110, example.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: b1-r2-b, labels: {example.com/block: b1, example.com/rack: r2}}
status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110, example.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: b2-r1-a, labels: {example.com/block: b2, example.com/rack: r1}}
status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110, example.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: b2-r1-b, labels: {example.com/block: b2, example.com/rack: r1}}
status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110, example.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: b2-r2-a, labels: {example.com/block: b2, example.com/rack: r2}}
status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110, example.com/gpu: 8}}
