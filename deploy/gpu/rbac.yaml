# Queues have no namespace, so no RoleBinding can let a team see its own.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pyscheduler-queue-reader
rules:
- apiGroups: [pyscheduler.io, scheduling.volcano.sh, scheduling.run.ai]
  resources: [queues]
  verbs: [get, list, watch]
---
# To keep the Queues from some users, name your own groups here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pyscheduler-queue-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pyscheduler-queue-reader
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:authenticated
