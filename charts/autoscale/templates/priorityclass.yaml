{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "autoscale.priorityClass" . | quote }}
  labels:
    {{- include "autoscale.labels" . | nindent 4 }}
# The most that a class other than Kubernetes' own may have.
value: 1000000000
{{- if not .Values.apply }}
# A dry run must not cost any pod its place.
preemptionPolicy: Never
{{- end }}
description: Keeps autoscale running on a full cluster, where it is what makes room.
{{- end }}
