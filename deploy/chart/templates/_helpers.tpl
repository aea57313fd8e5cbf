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

{{/* Not empty if so. After an upgrade with --reuse-values, gpu may be absent. */}}
{{- define "pyscheduler.hasGpu" -}}
{{- if dig "gpu" "enabled" false .Values.AsMap }}true{{ end }}
{{- end }}

{{- define "pyscheduler.hasBatch" -}}
{{- if or .Values.batch.enabled (include "pyscheduler.hasGpu" .) }}true{{ end }}
{{- end }}

{{/* The configuration: the user's, with the release's own Lease unless it names another. */}}
{{- define "pyscheduler.config" -}}
{{- $defaults := dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration" }}
{{- $_ := set $defaults "leaderElection" (dict "resourceName" .Release.Name) }}
{{- $config := mergeOverwrite $defaults (deepCopy .Values.config) }}
{{- if include "pyscheduler.hasBatch" . }}
{{- $profiles := $config.profiles | default list }}
{{- $first := first $profiles | default dict }}
{{- $names := list }}
{{- range $profiles }}
{{- $names = append $names .schedulerName }}
{{- end }}
{{- $batch := include "pyscheduler.batchProfile" . | fromYaml }}
{{- $added := dict "batch" $batch }}
{{- if include "pyscheduler.hasGpu" . }}
{{- $_ := set $added "gpu" (include "pyscheduler.gpuProfile" . | fromYaml) }}
{{- end }}
{{- range $key, $profile := $added }}
{{- /* It stays in the first profile's pool of nodes. */}}
{{- range $first.pluginConfig }}
{{- if eq .name "NodeAffinity" }}
{{- $_ := set $profile "pluginConfig" (append ($profile.pluginConfig | default list) .) }}
{{- end }}
{{- end }}
{{- $more := dig $key "profile" dict $.Values.AsMap | default dict }}
{{- include "pyscheduler.addToProfile" (list $profile $more) }}
{{- if not (has $profile.schedulerName $names) }}
{{- $profiles = append $profiles $profile }}
{{- else if $more }}
{{- fail (printf "%s.profile has no effect, since config.profiles has its own %s; keep one of them" $key $profile.schedulerName) }}
{{- end }}
{{- end }}
{{- /* There is one queue, so every profile has to name the same order, with the same args. */}}
{{- range $profile := $profiles }}
{{- $_ := set . "plugins" (merge (.plugins | default dict) (pick $batch.plugins "queueSort")) }}
{{- range $sorter := $batch.plugins.queueSort.enabled }}
{{- range ($.Values.batch.profile | default dict).pluginConfig }}
{{- if and (eq .name $sorter.name) (has $profile.schedulerName $names) }}
{{- include "pyscheduler.addToProfile" (list $profile (dict "pluginConfig" (list .))) }}
{{- end }}
{{- end }}
{{- end }}
{{- if and $added.gpu (eq (toString .schedulerName) $batch.schedulerName) }}
{{- include "pyscheduler.inferGangs" (list $added.gpu $profile) }}
{{- end }}
{{- end }}
{{- $_ := set $config "profiles" $profiles }}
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

{{- define "pyscheduler.gpuProfile" -}}
schedulerName: {{ .Release.Name }}-gpu
plugins:
  multiPoint:
    enabled: [{name: Coscheduling}, {name: FairShare, weight: 10}, {name: LeastFragmentation}]
    disabled: [{name: NodeResourcesBalancedAllocation}]
pluginConfig:
- name: NodeResourcesFit
  args:
    scoringStrategy:
      type: MostAllocated
      resources: [{name: nvidia.com/gpu, weight: 8}, {name: cpu}, {name: memory}]
- name: PodTopologySpread
  args: {defaultingType: List}
{{- end }}

{{/* Takes the gpu and batch profiles, and gives the first the second's args and inferGangs. */}}
{{- define "pyscheduler.inferGangs" -}}
{{- $own := include "pyscheduler.gangArgs" (first .) | fromJson }}
{{- if omit $own "inferGangs" }}
{{- fail "gpu.profile may give Coscheduling only inferGangs; all profiles share its other args, so give them under batch.profile" }}
{{- end }}
{{- $args := mergeOverwrite (dict "inferGangs" true) (include "pyscheduler.gangArgs" (last .) | fromJson) $own }}
{{- include "pyscheduler.addToProfile" (list (first .) (dict "pluginConfig" (list (dict "name" "Coscheduling" "args" $args)))) }}
{{- end }}

{{/* Takes a profile, and gives in JSON its args for Coscheduling. */}}
{{- define "pyscheduler.gangArgs" -}}
{{- $args := dict }}
{{- range .pluginConfig }}
{{- if eq .name "Coscheduling" }}
{{- $args = .args | default dict }}
{{- end }}
{{- end }}
{{- toJson $args }}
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
