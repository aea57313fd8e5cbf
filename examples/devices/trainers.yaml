apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: trainer}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          firstAvailable:
            - name: large
              deviceClassName: gpu.example.com
              selectors:
                - cel:
                    expression: >-
                      device.capacity["gpu.example.com"].memory.compareTo(quantity("80Gi")) >= 0
            - name: pair
              deviceClassName: gpu.example.com
              count: 2
      constraints:
        - matchAttribute: gpu.example.com/pcieRoot
---
apiVersion: batch/v1
kind: Job
metadata: {name: trainer}
spec:
  parallelism: 4
  completions: 4
  template:
    spec:
      schedulerName: pyscheduler
      restartPolicy: Never
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: trainer}
      containers:
        - name: worker
          image: trainer:1
          resources:
            claims: [{name: gpu}]
