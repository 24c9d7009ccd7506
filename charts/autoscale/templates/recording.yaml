{{- if and (.Values.recording).enabled (not (.Values.recording).existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "autoscale.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.recording.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.recording.size | default "2Gi" | quote }}
{{- end }}
