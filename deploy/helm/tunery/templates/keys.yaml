{{- if not .Values.keys.existingSecret }}
{{- $kept := dig "data" dict (lookup "v1" "Secret" .Release.Namespace (include "tunery.keysSecret" .)) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "tunery.metadata" (list . "-keys") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
# Rendering without a cluster draws new keys. Applying those must fail, or the database could not be opened.
immutable: true
data:
  {{- if $kept }}
  {{- toYaml $kept | nindent 2 }}
  {{- else }}
  admin-key: {{ printf "tun_%s" (randAlphaNum 40) | b64enc }}
  secret-key: {{ randAlphaNum 48 | b64enc }}
  {{- end }}
{{- end }}
