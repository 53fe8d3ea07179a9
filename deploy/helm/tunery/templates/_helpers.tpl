{{- define "tunery.name" -}}
{{- $release := .Release.Name | replace "." "-" -}}
{{- .Values.fullnameOverride | default (contains "tunery" $release | ternary $release (printf "%s-tunery" $release)) -}}
{{- end -}}

{{- define "tunery.selector" -}}
app.kubernetes.io/name: tunery
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: server
{{- end -}}

{{- define "tunery.labels" -}}
{{ include "tunery.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* The server puts these on each pod that it makes. */}}
{{- define "tunery.workloadSelector" -}}
app.kubernetes.io/managed-by: tunery
tunery.dev/server: {{ include "tunery.name" . | quote }}
{{- end -}}

{{/* Takes a list: the root, and what follows the release's name. */}}
{{- define "tunery.metadata" -}}
{{- $root := first . -}}
name: {{ include "tunery.name" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "tunery.labels" $root | nindent 2 }}
{{- end -}}

{{- define "tunery.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}

{{- define "tunery.keysSecret" -}}
{{ .Values.keys.existingSecret | default (printf "%s-keys" (include "tunery.name" .)) }}
{{- end -}}

{{/* Empty if there is none. */}}
{{- define "tunery.claim" -}}
{{- if and .Values.persistence.enabled (not (and .Values.database.existingSecret .Values.storage.url)) -}}
{{ .Values.persistence.existingClaim | default (include "tunery.name" .) }}
{{- end -}}
{{- end -}}

{{/* Not empty if two servers may run at once. */}}
{{- define "tunery.isShared" -}}
{{- if and .Values.database.existingSecret (or .Values.storage.url (eq .Values.persistence.accessMode "ReadWriteMany")) -}}
true
{{- end -}}
{{- end -}}

{{/* A new version migrates the database, and no older server may be using it then. */}}
{{- define "tunery.mayRoll" -}}
{{- if and (eq .Values.strategy "auto") (include "tunery.isShared" .) -}}
{{- $running := lookup "apps/v1" "Deployment" .Release.Namespace (include "tunery.name" .) -}}
{{- range dig "spec" "template" "spec" "containers" list $running -}}
{{- if and (eq .name "server") (eq .image (include "tunery.image" $)) -}}
{{- /* An upgrade that is still under way may have left older servers. */ -}}
{{- $updated := dig "status" "updatedReplicas" 0 $running | int -}}
{{- $isCurrent := eq (dig "status" "observedGeneration" 0 $running | int) (int $running.metadata.generation) -}}
{{- if and $isCurrent $updated (eq $updated (dig "status" "replicas" 0 $running | int)) -}}
true
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes a list: the root, and a name in files/. */}}
{{- define "tunery.linkedFile" -}}
{{- $content := (first .).Files.Get (printf "files/%s" (last .)) -}}
{{- if not (contains "\n" (trim $content)) -}}
{{- fail (printf "The chart's files/%s is a link that was not checked out as one. Copy monitoring/%s over it." (last .) (last .)) -}}
{{- end -}}
{{- $content -}}
{{- end -}}
