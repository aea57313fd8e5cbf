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
{{- $config := mergeOverwrite $defaults (deepCopy .Values.config) }}
{{- if .Values.batch.enabled }}
{{- $profiles := $config.profiles | default list }}
{{- $batch := include "pyscheduler.batchProfile" . | fromYaml }}
{{- $names := list }}
{{- range $profiles }}
{{- $names = append $names .schedulerName }}
{{- /* There is one queue, so every profile has to name the same order. */}}
{{- $_ := set . "plugins" (merge (.plugins | default dict) (pick $batch.plugins "queueSort")) }}
{{- end }}
{{- if not (has $batch.schedulerName $names) }}
{{- /* It stays in the first profile's pool of nodes. */}}
{{- range (first $profiles | default dict).pluginConfig }}
{{- if eq .name "NodeAffinity" }}
{{- $_ := set $batch "pluginConfig" (list .) }}
{{- end }}
{{- end }}
{{- $_ := set $config "profiles" (append $profiles $batch) }}
{{- end }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{- define "pyscheduler.batchProfile" -}}
schedulerName: {{ .Release.Name }}-batch
plugins:
  queueSort:
    enabled: [{name: Coscheduling}]
    disabled: [{name: "*"}]
  multiPoint:
    enabled: [{name: Coscheduling}, {name: CapacityScheduling}]
    disabled: [{name: DefaultPreemption}]
{{- end }}
