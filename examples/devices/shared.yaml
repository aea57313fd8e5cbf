# Four model servers that each want 12 Gi of one 48 Gi card, which is handed out in steps of 8 Gi.
# Each gets 16 Gi, so three share the card and one waits.
#   pyscheduler simulate -f examples/devices/shared.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.example.com}
spec:
  selectors:
    - cel: {expression: device.driver == "gpu.example.com"}
---
apiVersion: v1
kind: Node
metadata: {name: inference}
status:
  allocatable: {cpu: 32, memory: 128Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: inference}
spec:
  driver: gpu.example.com
  nodeName: inference
  pool: {name: inference, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      allowMultipleAllocations: true
      capacity:
        memory:
          value: 48Gi
          requestPolicy:
            default: 8Gi
            validRange: {min: 8Gi, step: 8Gi}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: share}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.example.com
            capacity:
              requests: {memory: 12Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: server}
spec:
  replicas: 4
  selector:
    matchLabels: {app: server}
  template:
    metadata:
      labels: {app: server}
    spec:
      schedulerName: pyscheduler
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: share}
      containers:
        - name: server
          image: server:1
          resources:
            claims: [{name: gpu}]
