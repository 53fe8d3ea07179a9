{{- $name := include "tunery.name" . -}}
{{- $claim := include "tunery.claim" . -}}
{{- $hasDatabase := .Values.database.existingSecret -}}
{{- $checksum := print (include (print .Template.BasePath "/config.yaml") .) (toJson .Values.presets) | sha256sum -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tunery.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    {{- if include "tunery.mayRoll" . }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "tunery.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "tunery.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" $checksum) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      # A Service named tunery would set TUNERY_PORT.
      enableServiceLinks: false
      securityContext:
        {{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
        {{- mergeOverwrite $restricted (.Values.securityContext | default dict) | toYaml | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if gt (int .Values.replicas) 1 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "tunery.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: server
          image: {{ include "tunery.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [tunery]
          args: [server]
          ports:
            - {name: http, containerPort: 8080}
          env:
            - {name: HOME, value: /tmp}
            - {name: TUNERY_HOME, value: /var/lib/tunery}
            - {name: TUNERY_HOST, value: 0.0.0.0}
            - {name: TUNERY_PORT, value: "8080"}
            - {name: TUNERY_KUBERNETES, value: /etc/tunery/cluster/cluster.json}
            - name: TUNERY_SECRET_KEY
              valueFrom:
                secretKeyRef: {name: {{ include "tunery.keysSecret" . | quote }}, key: secret-key}
            - name: TUNERY_ADMIN_KEY
              valueFrom:
                secretKeyRef: {name: {{ include "tunery.keysSecret" . | quote }}, key: admin-key}
            {{- if $hasDatabase }}
            - name: TUNERY_DATABASE
              valueFrom:
                secretKeyRef: {name: {{ quote $hasDatabase }}, key: {{ quote .Values.database.key }}}
            {{- end }}
            {{- if or .Values.storage.url $hasDatabase }}
            - {name: TUNERY_STORAGE, value: {{ .Values.storage.url | default "/var/lib/tunery-shared/files" | quote }}}
            {{- end }}
            {{- if .Values.presets }}
            - {name: TUNERY_PRESETS, value: /etc/tunery/presets}
            {{- end }}
            {{- range $key, $value := .Values.settings }}
            - name: TUNERY_{{ upper $key }}
              {{- if kindIs "slice" $value }}
              value: {{ join "," $value | quote }}
              {{- else }}
              {{- /* Printed plainly, a large number would get an exponent. */}}
              value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
              {{- end }}
            {{- end }}
            {{- range $key, $value := .Values.storage.env }}
            - {name: {{ quote $key }}, value: {{ quote $value }}}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.storage.existingSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          # Only the start waits for the database and the storage. All servers share them, so a later outage
          # would empty the Service, and healthy jobs could not renew their leases.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 900  # A migration may be long.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          {{- if include "tunery.isShared" . }}
          lifecycle:
            preStop:
              sleep: {seconds: 5}  # until the Service sends requests to the others
          {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: home, mountPath: /var/lib/tunery}
            - {name: tmp, mountPath: /tmp}
            - {name: cluster, mountPath: /etc/tunery/cluster, readOnly: true}
            {{- if and $claim $hasDatabase }}
            - {name: shared, mountPath: /var/lib/tunery-shared}
            {{- end }}
            {{- if .Values.presets }}
            - {name: presets, mountPath: /etc/tunery/presets, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if $claim }}
        - name: {{ if $hasDatabase }}shared{{ else }}home{{ end }}
          persistentVolumeClaim: {claimName: {{ quote $claim }}}
        {{- end }}
        {{- if or $hasDatabase (not $claim) }}
        - name: home
          {{- .Values.scratchVolume | default (dict "emptyDir" dict) | toYaml | nindent 10 }}
        {{- end }}
        - {name: tmp, emptyDir: {}}
        - {name: cluster, configMap: {name: {{ $name }}}}
        {{- if .Values.presets }}
        - {name: presets, configMap: {name: {{ $name }}-presets}}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
