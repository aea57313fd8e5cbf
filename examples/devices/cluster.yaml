# Four trainers that each want a GPU of 80 Gi, or else two smaller ones on one PCIe root.
# Two get a large one, one gets the pair, and one waits.
#   pyscheduler simulate -f examples/devices/cluster.yaml -f examples/devices/trainers.yaml
# In a real cluster the GPU driver publishes this file's class and slices.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.example.com}
spec:
  selectors:
    - cel: {expression: device.driver == "gpu.example.com"}
---
apiVersion: v1
kind: Node
metadata: {name: large}
status:
  allocatable: {cpu: 32, memory: 128Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: large}
spec:
  driver: gpu.example.com
  nodeName: large
  pool: {name: large, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      attributes: {pcieRoot: {int: 0}}
      capacity: {memory: {value: 80Gi}}
    - name: gpu-1
      attributes: {pcieRoot: {int: 1}}
      capacity: {memory: {value: 80Gi}}
---
apiVersion: v1
kind: Node
metadata: {name: small}
status:
  allocatable: {cpu: 32, memory: 128Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: small}
spec:
  driver: gpu.example.com
  nodeName: small
  pool: {name: small, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      attributes: {pcieRoot: {int: 0}}
      capacity: {memory: {value: 40Gi}}
    - name: gpu-1
      attributes: {pcieRoot: {int: 1}}
      capacity: {memory: {value: 40Gi}}
    - name: gpu-2
      attributes: {pcieRoot: {int: 1}}
      capacity: {memory: {value: 40Gi}}
