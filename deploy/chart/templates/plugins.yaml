{{- if include "pyscheduler.hasPlugins" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- /* Not RELEASE-plugins, which a user may have made for extraVolumes. */}}
  name: {{ .Release.Name }}-plugin-files
  namespace: {{ .Release.Namespace }}
  labels: {{- include "pyscheduler.labels" . | nindent 4 }}
data:
{{- range $name, $text := .Values.plugins }}
{{- if not (kindIs "invalid" $text) }}
{{- if kindIs "map" $text }}
{{- fail (printf `plugins: %s is a map and not a text; with --set-file, escape the dot, as in 'plugins.%s\.py=FILE'` $name $name) }}
{{- else if or (gt (len $name) 253) (not (regexMatch `^[\w-][\w.-]*\.\w+$` $name)) }}
{{- fail (printf "plugins: %q is no file name like my_plugin.py: it needs an extension, may not start with a dot, and may have up to 253 ASCII letters, digits, '_', '-' and '.'" $name) }}
{{- else if not (kindIs "string" $text) }}
{{- fail (printf "plugins: %s must be a text; to read it from a file, use --set-file" $name) }}
{{- else if ne $text (list $text | toJson | fromJsonArray | first) }}
{{- fail (printf "plugins: %s is not in UTF-8" $name) }}
{{- end }}
{{- /* A block scalar would lose line ends and indentation, and Helm deletes each "<no value>". */}}
  {{ quote $name }}: {{ quote $text | replace "<no value>" `\x3cno value>` }}
{{- end }}
{{- end }}
{{- end }}
