# A small cluster for `pyscheduler simulate --example`: five nodes in two zones, one with GPUs.
apiVersion: v1
kind: NodeList
items:
  - metadata:
      name: a1
      labels: {kubernetes.io/hostname: a1, topology.kubernetes.io/zone: zone-a}
    status:
      allocatable: {cpu: 8, memory: 32Gi, pods: 110}
  - metadata:
      name: a2
      labels: {kubernetes.io/hostname: a2, topology.kubernetes.io/zone: zone-a}
    status:
      allocatable: {cpu: 8, memory: 32Gi, pods: 110}
  - metadata:
      name: b1
      labels: {kubernetes.io/hostname: b1, topology.kubernetes.io/zone: zone-b}
    status:
      allocatable: {cpu: 8, memory: 32Gi, pods: 110}
  - metadata:
      name: b2
      labels: {kubernetes.io/hostname: b2, topology.kubernetes.io/zone: zone-b}
    status:
      allocatable: {cpu: 8, memory: 32Gi, pods: 110}
  - metadata:
      name: gpu1
      labels: {kubernetes.io/hostname: gpu1, topology.kubernetes.io/zone: zone-a}
    spec:
      taints:
        - {key: nvidia.com/gpu, effect: NoSchedule}
    status:
      allocatable: {cpu: 16, memory: 64Gi, pods: 110, nvidia.com/gpu: 4}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: disk
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: disk.example.com
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: important}
value: 1000
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: logs}
spec:
  selector:
    matchLabels: {app: logs}
  template:
    metadata:
      labels: {app: logs}
    spec:
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      containers:
        - name: logs
          image: example.com/logs:1
          resources:
            requests: {cpu: 250m, memory: 256Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 8
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: example.com/web:1
          resources:
            requests: {cpu: 1, memory: 2Gi}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 2
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      priorityClassName: important
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: topology.kubernetes.io/zone
              labelSelector:
                matchLabels: {app: db}
      containers:
        - name: db
          image: example.com/db:1
          resources:
            limits: {cpu: 3, memory: 16Gi}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 3
  template:
    spec:
      restartPolicy: Never
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: train
          image: example.com/train:1
          resources:
            limits: {cpu: 6, memory: 16Gi, nvidia.com/gpu: 1}
