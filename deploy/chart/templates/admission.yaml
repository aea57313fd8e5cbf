{{- if dig "gpu" "admissionPolicy" false .Values.AsMap }}
{{- if not (include "pyscheduler.hasGpu" .) }}
{{- fail "gpu.admissionPolicy needs gpu.enabled: it would hold pods to a profile that does not exist" }}
{{- end }}
{{- $labels := dict "metadata" (dict "labels" (include "pyscheduler.labels" . | fromYaml)) }}
{{- $text := .Files.Get "files/policy.yaml" | replace "pyscheduler-gpu" (printf "%s-gpu" .Release.Name) }}
{{- range regexSplit "(?m)^---" $text -1 }}
---
{{ mergeOverwrite (fromYaml .) $labels | toYaml }}
{{- end }}
{{- end }}
