{{- with .Values.monitoring }}
{{- if .serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "tunery.metadata" (list $ "") | nindent 2 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "tunery.selector" $ | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .interval }}
      relabelings:
        # The alerts look for jobs whose names begin with tunery.
        - {action: replace, targetLabel: job, replacement: tunery}
{{- end }}
{{- if .podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "tunery.metadata" (list $ "") | nindent 2 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "tunery.workloadSelector" $ | nindent 6 }}
      tunery.dev/kind: replica
  podTargetLabels: [tunery.dev/organisation]
  podMetricsEndpoints:
    {{- range $port := list "http" "metrics" }}
    - port: {{ $port }}
      interval: {{ $.Values.monitoring.interval }}
      relabelings:
        # One that is still loading its model is not down, nor is a rank that never listens.
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_ready], regex: "true"}
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_label_apps_kubernetes_io_pod_index], regex: "0?"}
        {{- with and (eq $port "http") ($.Values.workloads.runtimes | default dict).triton }}
        # Triton has a port of its own for them.
        - {action: drop, sourceLabels: [__meta_kubernetes_pod_container_image], regex: {{ regexQuoteMeta . | toJson }}}
        {{- end }}
        - {action: replace, targetLabel: job, replacement: tunery-replicas}
    {{- end }}
{{- end }}
{{- if .rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tunery.metadata" (list $ "") | nindent 2 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- include "tunery.linkedFile" (list $ "alerts.yml") | nindent 2 }}
{{- end }}
{{- if .dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tunery.metadata" (list $ "-dashboard") | nindent 2 }}
    {{- with .dashboardLabels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  tunery.json: |
    {{- include "tunery.linkedFile" (list $ "dashboard.json") | nindent 4 }}
{{- end }}
{{- end }}
