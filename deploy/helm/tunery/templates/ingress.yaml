{{- with .Values.ingress }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "tunery.metadata" (list $ "") | nindent 2 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tls.enabled }}
  tls:
    - hosts: [{{ quote .host }}]
      {{- with .tls.secretName }}
      secretName: {{ quote . }}
      {{- end }}
  {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          {{- range .paths }}
          - path: {{ quote . }}
            pathType: Prefix
            backend:
              service: {name: {{ include "tunery.name" $ }}, port: {name: http}}
          {{- end }}
{{- end }}
{{- end }}
