{{- define "pyscheduler.labels" -}}
app.kubernetes.io/name: pyscheduler
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "pyscheduler.selector" -}}
{{ include "pyscheduler.labels" . }}
app.kubernetes.io/component: scheduler
{{- end }}

{{/* Not empty if there is a file. A null removes one. */}}
{{- define "pyscheduler.hasPlugins" -}}
{{- range .Values.plugins }}{{ if not (kindIs "invalid" .) }}true{{ end }}{{ end }}
{{- end }}

{{/* The configuration: the user's, with the release's own Lease unless it names another. */}}
{{- define "pyscheduler.config" -}}
{{- $defaults := dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration" }}
{{- $_ := set $defaults "leaderElection" (dict "resourceName" .Release.Name) }}
{{- $config := mergeOverwrite $defaults (deepCopy .Values.config) }}
{{- if .Values.batch.enabled }}
{{- $profiles := $config.profiles | default list }}
{{- $batch := include "pyscheduler.batchProfile" . | fromYaml }}
{{- /* It stays in the first profile's pool of nodes. */}}
{{- range (first $profiles | default dict).pluginConfig }}
{{- if eq .name "NodeAffinity" }}
{{- $_ := set $batch "pluginConfig" (list .) }}
{{- end }}
{{- end }}
{{- $more := .Values.batch.profile | default dict }}
{{- include "pyscheduler.addToProfile" (list $batch $more) }}
{{- $names := list }}
{{- range $profile := $profiles }}
{{- $names = append $names .schedulerName }}
{{- /* There is one queue, so every profile has to name the same order, with the same args. */}}
{{- $_ := set . "plugins" (merge (.plugins | default dict) (pick $batch.plugins "queueSort")) }}
{{- range $sorter := $batch.plugins.queueSort.enabled }}
{{- range $more.pluginConfig }}
{{- if eq .name $sorter.name }}
{{- include "pyscheduler.addToProfile" (list $profile (dict "pluginConfig" (list .))) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if not (has $batch.schedulerName $names) }}
{{- $_ := set $config "profiles" (append $profiles $batch) }}
{{- else if $more }}
{{- fail (printf "batch.profile has no effect, since config.profiles has its own %s; keep one of them" $batch.schedulerName) }}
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

{{/* Takes a profile and more fields, and changes the profile. Helm's own merge replaces lists. */}}
{{- define "pyscheduler.addToProfile" -}}
{{- $profile := first . }}
{{- range $field, $value := last . }}
{{- if eq $field "plugins" }}
{{- range $point, $lists := $value }}
{{- $merged := get $profile.plugins $point | default dict }}
{{- $named := concat ($lists.enabled | default list) ($lists.disabled | default list) }}
{{- range $side := list "enabled" "disabled" }}
{{- $kept := include "pyscheduler.without" (list (get $merged $side) $named) | fromJsonArray }}
{{- $_ := set $merged $side (concat $kept (get $lists $side | default list)) }}
{{- if not (get $merged $side) }}
{{- $_ := unset $merged $side }}
{{- end }}
{{- end }}
{{- $_ := set $profile.plugins $point $merged }}
{{- end }}
{{- else if eq $field "pluginConfig" }}
{{- $kept := include "pyscheduler.without" (list $profile.pluginConfig $value) | fromJsonArray }}
{{- $_ := set $profile $field (concat $kept $value) }}
{{- else }}
{{- $_ := set $profile $field $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes two lists, and gives in JSON the entries of the first whose names the second lacks. */}}
{{- define "pyscheduler.without" -}}
{{- $names := list }}
{{- range last . }}
{{- $names = append $names .name }}
{{- end }}
{{- $kept := list }}
{{- range first . | default list }}
{{- if not (has .name $names) }}
{{- $kept = append $kept . }}
{{- end }}
{{- end }}
{{- toJson $kept }}
{{- end }}
