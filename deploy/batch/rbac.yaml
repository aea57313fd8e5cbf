# What the optional plugins read and write. A rule for a group that the cluster lacks does nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pyscheduler-batch
rules:
- apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.k8s.io]
  resources: [podgroups]
  verbs: [list, watch]
# Kubernetes' own PodGroups get their conditions from the scheduler.
- apiGroups: [scheduling.k8s.io]
  resources: [podgroups/status]
  verbs: [patch]
# With writeVolcanoPhases. Volcano's PodGroup has no status subresource, so the object is patched.
- apiGroups: [scheduling.volcano.sh]
  resources: [podgroups]
  verbs: [patch]
# FairShare reads its own Queues, Volcano's and KAI's. writeVolcanoPhases reads Volcano's too.
- apiGroups: [pyscheduler.io, scheduling.volcano.sh, scheduling.run.ai]
  resources: [queues]
  verbs: [list, watch]
- apiGroups: [pyscheduler.io]
  resources: [queues/status]
  verbs: [patch]
# With inferGangs, a gang's size is read from its pods' owner.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch]
- apiGroups: [jobset.x-k8s.io]
  resources: [jobsets]
  verbs: [list, watch]
- apiGroups: [leaderworkerset.x-k8s.io]
  resources: [leaderworkersets]
  verbs: [list, watch]
- apiGroups: [kubeflow.org]
  resources: [pytorchjobs, mpijobs]
  verbs: [list, watch]
- apiGroups: [ray.io]
  resources: [rayclusters]
  verbs: [list, watch]
- apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io]
  resources: [elasticquotas]
  verbs: [list, watch]
- apiGroups: [topology.node.k8s.io]
  resources: [noderesourcetopologies]
  verbs: [list, watch]
- apiGroups: [metrics.k8s.io]
  resources: [nodes]
  verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pyscheduler-batch
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pyscheduler-batch
subjects:
- kind: ServiceAccount
  name: pyscheduler
