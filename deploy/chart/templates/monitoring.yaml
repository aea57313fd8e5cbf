{{- if .Values.monitoring.serviceMonitor }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-scraper
  namespace: {{ .Release.Namespace }}
  labels: {{- include "pyscheduler.labels" . | nindent 4 }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-scraper
  namespace: {{ .Release.Namespace }}
  labels: {{- include "pyscheduler.labels" . | nindent 4 }}
  annotations:
    kubernetes.io/service-account.name: {{ .Release.Name }}-scraper
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name }}-scraper
  labels: {{- include "pyscheduler.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ .Release.Name }}-metrics-reader
subjects:
- kind: ServiceAccount
  name: {{ .Release.Name }}-scraper
  namespace: {{ .Release.Namespace }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "pyscheduler.labels" . | nindent 4 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "pyscheduler.selector" . | nindent 6 }}
  endpoints:
  - port: https
    scheme: https
    interval: 30s
    authorization:
      credentials:
        name: {{ .Release.Name }}-scraper
        key: token
    tlsConfig:
      insecureSkipVerify: true
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "pyscheduler.labels" . | nindent 4 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- /* A job has its Service's name, which is the release's. */}}
spec: {{- (.Files.Get "files/alerts.yaml" | replace "pyscheduler" .Release.Name | fromYaml).spec | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{- include "pyscheduler.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  {{ .Release.Name }}.json: {{ .Files.Get "files/dashboard.json" | replace "pyscheduler" .Release.Name | toJson }}
{{- end }}
