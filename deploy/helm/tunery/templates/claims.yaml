{{- with .Values.persistence }}
{{- if and (include "tunery.claim" $) (not .existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "tunery.metadata" (list $ "") | nindent 2 }}
  annotations:
    {{- merge (dict "helm.sh/resource-policy" "keep") .annotations | toYaml | nindent 4 }}
spec:
  accessModes: [{{ .accessMode }}]
  {{- with .storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .size }}}
{{- end }}
{{- end }}
{{- with .Values.workloads.modelCache }}
{{- if and .enabled (not .existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "tunery.metadata" (list $ "-models") | nindent 2 }}
spec:
  accessModes: [ReadWriteMany]
  {{- with .storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .size }}}
{{- end }}
{{- end }}
