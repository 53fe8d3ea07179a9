{{- /* What the schema cannot say in plain words. */ -}}
{{- with .Values -}}
{{- if and .database.existingSecret (not .storage.url) (not .persistence.enabled) -}}
  {{- fail "The database would outlive its files. Set storage.url, or persistence.enabled." -}}
{{- end -}}
{{- if gt (int .replicas) 1 -}}
  {{- if not .database.existingSecret -}}
    {{- fail "Several replicas need PostgreSQL. Set database.existingSecret." -}}
  {{- else if not (include "tunery.isShared" $) -}}
    {{- fail "Several replicas need the same files. Set storage.url, or persistence.accessMode=ReadWriteMany." -}}
  {{- end -}}
{{- end -}}
{{- if and .ingress.enabled (not .ingress.host) -}}
  {{- fail "An Ingress needs a name. Set ingress.host." -}}
{{- end -}}
{{- if and .networkPolicy.enabled (not .networkPolicy.monitoring) (or .monitoring.podMonitor (and .monitoring.serviceMonitor .networkPolicy.clients)) -}}
  {{- fail "The network policies would keep Prometheus out. List it in networkPolicy.monitoring." -}}
{{- end -}}
{{- $names := list -}}
{{- range .pools -}}
  {{- if has .name $names -}}
    {{- fail (printf "Two pools are named %s. Rename one." .name) -}}
  {{- end -}}
  {{- $names = append $names .name -}}
{{- end -}}
{{- end -}}
