{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $server := dict "podSelector" (dict "matchLabels" (include "tunery.selector" $ | fromYaml)) }}
{{- $labels := include "tunery.workloadSelector" $ | fromYaml }}
{{- $workloads := dict "podSelector" (dict "matchLabels" $labels) }}
# The server's own calls are not limited here: it checks each address that a tenant names.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tunery.metadata" (list $ "") | nindent 2 }}
spec:
  {{- toYaml $server | nindent 2 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080, protocol: TCP}]
      {{- if .clients }}
      from:
        {{- concat (list $workloads) .clients .monitoring | toYaml | nindent 8 }}
      {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tunery.metadata" (list $ "-workloads") | nindent 2 }}
spec:
  {{- toYaml $workloads | nindent 2 }}
  policyTypes: [Ingress, Egress]
  ingress:  # for `tunery workflow port-forward`
    - from: [{{ toJson $server }}]
      ports: [{port: 7811, protocol: TCP}]
  egress:
    - to: [{{ toJson $server }}]
      ports: [{port: 8080, protocol: TCP}]
    {{- if .internet }}
    {{- /* 168.63.129.16 is a node's agent on Azure. Some clusters put pods in 198.18/15 or 240/4. */}}
    {{- $four := list "10.0.0.0/8" "100.64.0.0/10" "168.63.129.16/32" "169.254.0.0/16" "172.16.0.0/12" "192.0.0.0/24" "192.168.0.0/16" "198.18.0.0/15" "240.0.0.0/4" }}
    {{- $six := list "64:ff9b::/96" "fc00::/7" "fe80::/10" }}
    {{- range .blocked }}
    {{- if contains ":" . }}{{ $six = append $six . }}{{ else }}{{ $four = append $four . }}{{ end }}
    {{- end }}
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: {{ uniq $four | toJson }}}
        - ipBlock: {cidr: "::/0", except: {{ uniq $six | toJson }}}
    {{- end }}
    {{- with concat .dns .egress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tunery.metadata" (list $ "-replicas") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- merge (dict "tunery.dev/kind" "replica") $labels | toYaml | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        {{- prepend .monitoring $server | toYaml | nindent 8 }}
      ports: [{port: 8000, protocol: TCP}, {port: 8002, protocol: TCP}]
{{- range $organisation := .organisations | default (list "") }}
{{- $team := merge (dict "tunery.dev/team" "true") $labels }}
{{- $suffix := "-teams" }}
{{- with $organisation }}
{{- $_ := set $team "tunery.dev/organisation" . }}
{{- $suffix = printf "-teams-%s" (sha256sum . | trunc 10) }}
{{- end }}
{{- $peer := dict "podSelector" (dict "matchLabels" $team) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tunery.metadata" (list $ $suffix) | nindent 2 }}
spec:
  {{- toYaml $peer | nindent 2 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{{ toJson $peer }}]
  egress:
    - to: [{{ toJson $peer }}]
{{- end }}
{{- end }}
{{- end }}
