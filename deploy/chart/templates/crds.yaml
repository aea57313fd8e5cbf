{{- range $plural, $wanted := .Values.batch.crds }}
{{- if $wanted }}
{{- /* Removing a CRD would remove the users' objects too. */}}
{{- $keep := dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
---
{{ mergeOverwrite ($.Files.Get (printf "files/%s.yaml" $plural) | fromYaml) $keep | toYaml }}
{{- end }}
{{- end }}
