{{- define "pyscheduler.labels" -}}
app.kubernetes.io/name: pyscheduler
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "pyscheduler.selector" -}}
{{ include "pyscheduler.labels" . }}
app.kubernetes.io/component: scheduler
{{- end }}

{{/* The configuration: the user's, with the release's own Lease unless it names another. */}}
{{- define "pyscheduler.config" -}}
{{- $defaults := dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration" }}
{{- $_ := set $defaults "leaderElection" (dict "resourceName" .Release.Name) }}
{{- mergeOverwrite $defaults .Values.config | toYaml }}
{{- end }}
