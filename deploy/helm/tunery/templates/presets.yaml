{{- with .Values.presets }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tunery.metadata" (list $ "-presets") | nindent 2 }}
data:
  {{- range $file, $content := . }}
  {{ $file | quote }}: {{ kindIs "string" $content | ternary $content (toPrettyJson $content) | toJson }}
  {{- end }}
{{- end }}
