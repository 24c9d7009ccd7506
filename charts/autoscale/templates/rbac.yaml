apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "autoscale.metadata" . | nindent 2 }}

{{- $read := list }}
{{- range $group, $resources := include "autoscale.read" . | fromYaml }}
  {{- $read = append $read (dict "apiGroups" (list $group) "resources" $resources "verbs" (list "list" "watch")) }}
{{- end }}
{{- $write := list (dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "create")) }}
{{- $write = append $write (dict "apiGroups" (list "") "resources" (list "pods/log") "verbs" (list "get")) }}
{{- /* To ask a job to save, by an annotation on its pods. */}}
{{- $write = append $write (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "patch")) }}
{{- range $group, $resources := .Values.resizable }}
  {{- if $resources }}
    {{- $write = append $write (dict "apiGroups" (list $group) "resources" $resources "verbs" (list "patch")) }}
  {{- end }}
{{- end }}
{{- if has "jobs" (.Values.resizable.batch | default list) }}
  {{- /* To clear the start time of a Job that we restart. */}}
  {{- $write = append $write (dict "apiGroups" (list "batch") "resources" (list "jobs/status") "verbs" (list "patch")) }}
{{- end }}
{{- range .Values.config.kinds }}
  {{- $version := coalesce .api_version .apiVersion (get . "api-version") | required "config.kinds: api_version is missing" }}
  {{- $plural := required "config.kinds: plural is missing" .plural }}
  {{- $kind := dict "apiGroups" (list (splitList "/" $version | first)) "resources" (list $plural) }}
  {{- $read = append $read (merge (dict "verbs" (list "list" "watch")) $kind) }}
  {{- $write = append $write (merge (dict "verbs" (list "patch")) $kind) }}
{{- end }}
{{ include "autoscale.role" (dict "root" $ "purpose" "read" "rules" $read) }}

{{- if .Values.apply }}
  {{- range .Values.config.namespaces | default (list "") | uniq }}
{{ include "autoscale.role" (dict "root" $ "purpose" "resize" "rules" $write "namespace" .) }}
  {{- end }}
  {{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") }}
  {{- /* A create cannot be narrowed to a name. */}}
  {{- $create := merge (dict "verbs" (list "create")) $leases }}
  {{- $hold := merge (dict "verbs" (list "get" "update") "resourceNames" (list (include "autoscale.name" .))) $leases }}
{{ include "autoscale.role" (dict "root" $ "purpose" "lease" "rules" (list $create $hold) "namespace" .Release.Namespace) }}
{{- end }}
