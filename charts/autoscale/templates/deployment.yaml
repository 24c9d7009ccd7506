{{- /* An upgrade with --reuse-values from a release that had no `recording` leaves it unset. */}}
{{- $recording := .Values.recording | default dict }}
{{- $security := deepCopy (.Values.podSecurityContext | default dict) }}
{{- if and $recording.enabled $security.runAsGroup }}
  {{- $security = merge $security (dict "fsGroup" $security.runAsGroup) }}
{{- end }}
{{- if and $recording.enabled (gt (int .Values.replicas) 1) }}
  {{- fail "recording.enabled needs replicas: 1, since one pod at a time can have its volume" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "autoscale.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if $recording.enabled }}
  # The old pod must let go of the volume before the new one can start.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "autoscale.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "autoscale.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* The settings are read once, so a change must start new pods. */}}
        {{- merge (dict "checksum/config" (toYaml .Values.config | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "autoscale.name" . }}
      priorityClassName: {{ include "autoscale.priorityClass" . | quote }}
      enableServiceLinks: false
      securityContext:
        {{- toYaml $security | nindent 8 }}
      containers:
        - name: autoscale
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - watch
            - --config=/etc/autoscale/config.yaml
            - --log-format={{ .Values.logFormat }}
            - --listen=:{{ .Values.metrics.port }}
            {{- if .Values.apply }}
            - --apply
            - --lease={{ .Release.Namespace }}/{{ include "autoscale.name" . }}
            {{- end }}
            {{- if $recording.enabled }}
            - --record=/var/lib/autoscale/recording.db
            - --record-max-age={{ $recording.maxAge | default "30d" }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/autoscale, readOnly: true}
            {{- if $recording.enabled }}
            - {name: recording, mountPath: /var/lib/autoscale}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "autoscale.name" . }}
        {{- if $recording.enabled }}
        - name: recording
          persistentVolumeClaim:
            claimName: {{ $recording.existingClaim | default (include "autoscale.name" .) | quote }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
        {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
        {{- end }}
      {{- end }}
