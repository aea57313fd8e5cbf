{{- /* Unset counts as true, since `helm upgrade --reuse-values` brings in no new default. */}}
{{- if ne (toString .Values.flowSchema) "false" }}
{{- $accounts := list .Release.Name }}
{{- if include "pyscheduler.hasBatch" . }}
{{- $accounts = append $accounts (printf "%s-controller" .Release.Name) }}
{{- end }}
{{- range $accounts }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ . }}
  labels: {{- include "pyscheduler.labels" $ | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 200
  distinguisherMethod:
    type: ByUser
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: {{ . }}
        namespace: {{ $.Release.Namespace }}
    resourceRules:
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: ["*"]
      namespaces: ["*"]
{{- end }}
{{- end }}
