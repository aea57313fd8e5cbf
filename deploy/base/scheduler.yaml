# The highest that is not reserved. Some clusters keep system-cluster-critical to kube-system.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: pyscheduler
value: 1000000000
description: For the scheduler's own pods, so that those it places cannot preempt it.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pyscheduler
spec:
  replicas: 2
  selector:
    matchLabels: &scheduler
      app.kubernetes.io/name: pyscheduler
      app.kubernetes.io/instance: pyscheduler
      app.kubernetes.io/component: scheduler
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels: *scheduler
    spec:
      schedulerName: default-scheduler  # it cannot place its own first pod
      serviceAccountName: pyscheduler
      priorityClassName: pyscheduler
      terminationGracePeriodSeconds: 30  # 20 to settle Bindings, then the Lease is released
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: DoNotSchedule
        nodeTaintsPolicy: Honor  # so that one usable node can take both
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels: *scheduler
      - topologyKey: topology.kubernetes.io/zone
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels: *scheduler
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: scheduler
        image: pyscheduler:0.2.0
        imagePullPolicy: IfNotPresent
        args:
        - run
        - --config=/etc/pyscheduler/config/config.yaml
        ports:
        - name: https
          containerPort: 10259
        startupProbe:
          httpGet: {path: /livez, port: https, scheme: HTTPS}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 60
        livenessProbe:
          httpGet: {path: /livez, port: https, scheme: HTTPS}
          periodSeconds: 10
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: https, scheme: HTTPS}
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 250m
            memory: 512Mi
          limits:
            memory: 2Gi  # and none on CPU: throttling would delay the Lease's renewal
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        volumeMounts:
        - name: config
          mountPath: /etc/pyscheduler/config  # the whole folder: a subPath is never updated
          readOnly: true
      volumes:
      - name: config
        configMap:
          name: pyscheduler-config
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pyscheduler
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: pyscheduler
      app.kubernetes.io/instance: pyscheduler
      app.kubernetes.io/component: scheduler
---
apiVersion: v1
kind: Service
metadata:
  name: pyscheduler
  labels:
    app.kubernetes.io/component: scheduler
spec:
  selector:
    app.kubernetes.io/name: pyscheduler
    app.kubernetes.io/instance: pyscheduler
    app.kubernetes.io/component: scheduler
  ports:
  - name: https
    port: 10259
    targetPort: https
