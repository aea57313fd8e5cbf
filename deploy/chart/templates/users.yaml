{{- /* deploy/batch/users.yaml and deploy/gpu/rbac.yaml say what each rule is for. */}}
{{- if and (include "pyscheduler.hasBatch" .) (dig "batch" "userRoles" true .Values.AsMap) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-view
  labels: {{- include "pyscheduler.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.k8s.io]
  resources: [podgroups]
  verbs: [get, list, watch]
- apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io]
  resources: [elasticquotas]
  verbs: [get, list, watch]
- apiGroups: [pyscheduler.io, scheduling.volcano.sh, scheduling.run.ai]
  resources: [queues]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-edit
  labels: {{- include "pyscheduler.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
- apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.k8s.io]
  resources: [podgroups]
  verbs: [create, update, patch, delete, deletecollection]
{{- end }}
{{- if include "pyscheduler.hasGpu" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-queue-reader
  labels: {{- include "pyscheduler.labels" . | nindent 4 }}
rules:
- apiGroups: [pyscheduler.io, scheduling.volcano.sh, scheduling.run.ai]
  resources: [queues]
  verbs: [get, list, watch]
{{- if dig "gpu" "everyoneReadsQueues" true .Values.AsMap }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name }}-queue-reader
  labels: {{- include "pyscheduler.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ .Release.Name }}-queue-reader
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:authenticated
{{- end }}
{{- end }}
