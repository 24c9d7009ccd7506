{{- if .Values.metrics.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "autoscale.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "autoscale.labels" . | nindent 4 }}
    {{- range $key, $value := .Values.metrics.dashboardLabels | default (dict "grafana_dashboard" "1") }}
    {{ $key }}: {{ quote $value }}
    {{- end }}
data:
  autoscale.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
