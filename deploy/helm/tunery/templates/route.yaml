{{- $name := include "tunery.name" . -}}
{{- with .Values.route }}
{{- if .enabled }}
apiVersion: route.openshift.io/v1
kind: Route
metadata:
  {{- include "tunery.metadata" (list $ "") | nindent 2 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .host }}
  host: {{ quote . }}
  {{- end }}
  {{- with .path }}
  path: {{ quote . }}
  {{- end }}
  to: {kind: Service, name: {{ $name }}}
  port: {targetPort: http}
  tls:
    termination: edge
    insecureEdgeTerminationPolicy: Redirect
    {{- with .certificateSecret }}
    externalCertificate: {name: {{ quote . }}}
    {{- end }}
{{- with .certificateSecret }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "tunery.metadata" (list $ "-router") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ quote . }}]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "tunery.metadata" (list $ "-router") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-router}
subjects:
  - {kind: ServiceAccount, name: router, namespace: openshift-ingress}
{{- end }}
{{- end }}
{{- end }}
