{{- if (.Values.reader).enabled }}
{{- $name := printf "%s:%s:reader" .Release.Namespace (include "autoscale.name" .) }}
{{- $metadata := dict "name" $name "labels" (include "autoscale.labels" . | fromYaml) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range $group, $resources := include "autoscale.read" . | fromYaml }}
  - {apiGroups: [{{ quote $group }}], resources: {{ toJson $resources }}, verbs: [get, list, watch]}
  {{- end }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ include "autoscale.name" . | quote }}], verbs: [get]}
  {{- range .Values.config.kinds }}
  {{- $group := coalesce .api_version .apiVersion (get . "api-version") | default "" | splitList "/" | first }}
  - {apiGroups: [{{ quote $group }}], resources: [{{ quote .plural }}], verbs: [get, list, watch]}
  {{- end }}
{{- with .Values.reader.subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
subjects:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
