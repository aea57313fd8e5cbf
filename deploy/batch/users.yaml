# What the users of a namespace gain. Kubernetes adds view to edit, and edit to admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pyscheduler-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.k8s.io]
  resources: [podgroups]
  verbs: [get, list, watch]
- apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io]
  resources: [elasticquotas]
  verbs: [get, list, watch]
# Queues have no namespace, so this counts only under a ClusterRoleBinding. See ../gpu/rbac.yaml.
- apiGroups: [pyscheduler.io, scheduling.volcano.sh, scheduling.run.ai]
  resources: [queues]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pyscheduler-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
# Not Volcano's: whoever may write one can set its phase, and so admit a job to a closed Queue.
- apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.k8s.io]
  resources: [podgroups]
  verbs: [create, update, patch, delete, deletecollection]
