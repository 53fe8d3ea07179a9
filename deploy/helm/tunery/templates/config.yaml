{{- $name := include "tunery.name" . -}}
{{- $image := include "tunery.image" . -}}
{{- $config := dict
  "format_version" 1
  "name" $name
  "namespace" .Release.Namespace
  "owner" $name
  "server_url" (printf "http://%s.%s.svc:%d" $name .Release.Namespace (int .Values.service.port))
  "service_account" (printf "%s-workloads" $name)
  "image" $image
  "gpu_image" (printf "%s-cuda" (splitList "@" $image | first))
  "image_pull_policy" .Values.image.pullPolicy
  "pull_secrets" .Values.image.pullSecrets
  "pools" list
-}}
{{- range $key, $value := omit .Values.workloads "modelCache" -}}
  {{- if $value -}}
    {{- $_ := set $config (snakecase $key) $value -}}
  {{- end -}}
{{- end -}}
{{- with .Values.workloads.modelCache -}}
  {{- if or .enabled .existingClaim -}}
    {{- $_ := set $config "model_cache_claim" (.existingClaim | default (printf "%s-models" $name)) -}}
  {{- end -}}
{{- end -}}
{{- range .Values.pools -}}
  {{- $pool := dict -}}
  {{- range $key, $value := . -}}
    {{- $_ := set $pool (snakecase $key) $value -}}
  {{- end -}}
  {{- $_ := set $config "pools" (append $config.pools $pool) -}}
{{- end -}}
# It owns all that the server makes, so deleting it deletes every job and deployment.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tunery.metadata" (list . "") | nindent 2 }}
data:
  cluster.json: |
    {{- toPrettyJson $config | nindent 4 }}
