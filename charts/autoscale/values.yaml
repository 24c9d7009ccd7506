# Resize jobs. While this is false autoscale only logs what it would do, and is given no right to write anything.
apply: false

# The settings file; configs/default.yaml describes every key. With `namespaces`, the rights to write and to read
# logs are given in just those. Each entry of `kinds` is added to the rights.
config: {}

# The resources that autoscale may patch when `apply` is on, by API group. Remove those that you do not use.
resizable:
  batch: [jobs]
  apps: [deployments, statefulsets]
  kubeflow.org: [mpijobs, pytorchjobs, tfjobs]
  ray.io: [rayclusters]
  batch.volcano.sh: [jobs]
  jobset.x-k8s.io: [jobsets]
  leaderworkerset.x-k8s.io: [leaderworkersets]

# No image is published: build the Dockerfile, push it to your registry, and name it here.
image:
  repository: autoscale
  tag: "" # The chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica writes, and any others stand by to take over.
replicas: 1
logFormat: json
# More flags for `autoscale watch`, such as --bind-timeout=5m.
extraArgs: []

# For files that the settings name, such as the token_file and ca_file of speed.prometheus.
extraVolumes: []
extraVolumeMounts: []

metrics:
  port: 9464
  # Needs the Prometheus Operator.
  podMonitor: false
  podMonitorLabels: {}
  # files/alerts.yaml as a PrometheusRule. Needs the Prometheus Operator.
  alerts: false
  alertLabels: {}
  # files/dashboard.json in a ConfigMap, with the label that Grafana's sidecar looks for.
  dashboard: false
  dashboardLabels: {grafana_dashboard: "1"}

# Keep a recording on a volume, for `autoscale report` and `autoscale simulate`. It works without `apply`, and needs
# `replicas: 1`. The claim outlives an uninstall.
recording:
  enabled: false
  maxAge: 30d
  size: 2Gi
  storageClassName: "" # The cluster's default.
  existingClaim: "" # Use this claim, and make none.

# A ClusterRole for people, with which `plan`, `explain`, `nodes`, `history` and `snapshot` work. It can write nothing,
# but shows the specs of all pods and jobs, their environment variables included.
reader:
  enabled: false
  # Who is bound to it, such as {kind: Group, name: researchers}.
  subjects: []

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}

# On OpenShift, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

# By default the chart makes a class above the jobs', so that a full cluster cannot keep out the one thing that makes
# room. In a dry run that class preempts nothing. Name a class of your own here to use that instead.
priorityClassName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
