{{- $config := include "pyscheduler.config" . }}
{{- if and (gt (int .Values.replicas) 1) (not (dig "leaderElection" "leaderElect" true .Values.config)) }}
{{- fail "without leader election, replicas must be 1: two that both schedule overfill nodes" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-config
  namespace: {{ .Release.Namespace }}
  labels: {{- include "pyscheduler.labels" . | nindent 4 }}
data:
  config.yaml: | {{- $config | nindent 4 }}
