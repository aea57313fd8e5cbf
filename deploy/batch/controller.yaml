apiVersion: v1
kind: ServiceAccount
metadata:
  name: pyscheduler-controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pyscheduler-controller
rules:
# Status.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io]
  resources: [podgroups, elasticquotas]
  verbs: [list, watch]
- apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io]
  resources: [podgroups/status, elasticquotas/status]
  verbs: [patch]
# The older group's early CRDs have no status subresource.
- apiGroups: [scheduling.sigs.k8s.io]
  resources: [podgroups, elasticquotas]
  verbs: [patch]
# Deletion costs. An annotation can be set through pods/status, and a pod's spec cannot.
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
# Checking who asks for /metrics.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pyscheduler-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pyscheduler-controller
subjects:
- kind: ServiceAccount
  name: pyscheduler-controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pyscheduler-controller
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [pyscheduler-controller]
  verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pyscheduler-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pyscheduler-controller
subjects:
- kind: ServiceAccount
  name: pyscheduler-controller
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pyscheduler-controller
spec:
  replicas: 1  # scheduling does not depend on it
  selector:
    matchLabels: &controller
      app.kubernetes.io/name: pyscheduler
      app.kubernetes.io/instance: pyscheduler
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels: *controller
    spec:
      serviceAccountName: pyscheduler-controller
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: controller
        image: pyscheduler:0.2.0
        imagePullPolicy: IfNotPresent
        args:
        - controller
        - --leader-elect-resource-name=pyscheduler-controller
        ports:
        - name: https
          containerPort: 10261
        livenessProbe:
          httpGet: {path: /livez, port: https, scheme: HTTPS}
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: https, scheme: HTTPS}
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 50m
            memory: 192Mi
          limits:
            memory: 1Gi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
