{{- define "autoscale.name" -}}
{{- ternary .Release.Name (printf "%s-autoscale" .Release.Name) (contains "autoscale" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "autoscale.selector" -}}
app.kubernetes.io/name: autoscale
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "autoscale.labels" -}}
{{ include "autoscale.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "autoscale.metadata" -}}
name: {{ include "autoscale.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "autoscale.labels" . | nindent 2 }}
{{- end -}}

{{/* A PriorityClass has no namespace, so the name of the chart's own includes the release's. That of a dry run
differs, and a class cannot be changed, so it has another name. */}}
{{- define "autoscale.priorityClass" -}}
{{- $own := printf "%s-%s%s" .Release.Namespace (include "autoscale.name" .) (ternary "" "-dry-run" .Values.apply) -}}
{{- .Values.priorityClassName | default $own -}}
{{- end -}}

{{/* A role and its binding: in `namespace`, or for the whole cluster if that is empty. */}}
{{- define "autoscale.role" -}}
{{- $kind := ternary "Role" "ClusterRole" (not (empty .namespace)) -}}
{{- $name := printf "%s:%s:%s" .root.Release.Namespace (include "autoscale.name" .root) .purpose -}}
{{- $metadata := dict "name" $name "labels" (include "autoscale.labels" .root | fromYaml) -}}
{{- if .namespace }}{{ $_ := set $metadata "namespace" .namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "autoscale.name" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end -}}

{{/* Every resource that planning reads, by API group. */}}
{{- define "autoscale.read" -}}
"": [limitranges, namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, resourcequotas]
storage.k8s.io: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
scheduling.k8s.io: [podgroups, priorityclasses]
node.k8s.io: [runtimeclasses]
policy: [poddisruptionbudgets]
scheduling.x-k8s.io: [podgroups]
scheduling.volcano.sh: [podgroups, queues]
scheduling.run.ai: [podgroups]
resource.k8s.io: [deviceclasses, devicetaintrules, resourceclaims, resourceclaimtemplates, resourceslices]
autoscaling: [horizontalpodautoscalers]
kueue.x-k8s.io: [clusterqueues, cohorts, localqueues, resourceflavors, workloads]
batch: [jobs]
apps: [deployments, statefulsets]
kubeflow.org: [mpijobs, paddlejobs, pytorchjobs, tfjobs]
trainer.kubeflow.org: [trainjobs]
ray.io: [rayclusters]
batch.volcano.sh: [jobs]
jobset.x-k8s.io: [jobsets]
leaderworkerset.x-k8s.io: [leaderworkersets]
paddlepaddle.org: [trainingjobs]
{{- end -}}
