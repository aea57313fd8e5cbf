apiVersion: v1
kind: ServiceAccount
metadata:
  name: pyscheduler
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pyscheduler
rules:
# Placing pods, and saying why not.
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [pods/binding]
  verbs: [create]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
# Namespace selectors in pod affinity, and the default spread of a workload's pods.
- apiGroups: [""]
  resources: [namespaces, replicationcontrollers, services]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [replicasets, statefulsets]
  verbs: [list, watch]
# Volumes.
- apiGroups: [""]
  resources: [persistentvolumeclaims, persistentvolumes]
  verbs: [list, watch, patch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
  verbs: [list, watch]
# Devices. Some claims with opaque config take their finalizer only by an update.
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, devicetaintrules, resourceslices]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get, list, watch, patch, update]
# The claim that stands for a pod's extended resources is the scheduler's own.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [create, delete]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/status]
  verbs: [patch]
# From 1.36, a write to a claim's allocation or users needs this too, and cluster-wide.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/binding]
  verbs: [patch]
# Preemption. Only respectDisruptionBudgets evicts, which can do no more than a delete.
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [pods]
  verbs: [delete]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
# Checking who asks for /metrics and /configz.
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
  name: pyscheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pyscheduler
subjects:
- kind: ServiceAccount
  name: pyscheduler
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pyscheduler
rules:
# RBAC cannot limit a create by name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [pyscheduler]
  verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pyscheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pyscheduler
subjects:
- kind: ServiceAccount
  name: pyscheduler
---
# Bind this to whoever scrapes the scheduler.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pyscheduler-metrics-reader
rules:
- nonResourceURLs: [/metrics]
  verbs: [get]
