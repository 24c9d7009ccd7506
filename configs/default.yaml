# yaml-language-server: $schema=../schemas/config.schema.json
#
# Every setting at its default. Copy this file, keep the lines that you change, and pass it with --config.
# Flags win over AUTOSCALE_* variables, which win over this file.

# Jobs grow only while the cluster's load, requested over allocatable, stays at or under this ceiling, and shrink
# while it is above. A mapping changes just the resources that it names; the others stay at 100%.
# One number, as in `max_load_desired: 90%`, binds CPU, memory and every kind of GPU.
max_load_desired:
  cpu: 97%
  memory: 97%

# After a resize, a job is not grown or rebalanced for this long. 0s turns it off.
cooldown: 2m

# Who gets spare room. `fair` evens out how far each job is from its minimum to its maximum. `throughput` favours the
# job that gains most speed, going by the autoscale/throughput annotation.
policy: fair

# Running workers move to another job only if that job gains at least this share.
min_gain: 20%

# What one resize costs a job that has no autoscale/restart-cost annotation.
restart_cost: 30s

# How often a job saves, unless it says or that is measured. With 0s, a resize loses no work.
checkpoint_interval: 30m

# How long a job has to answer a request to save.
save_timeout: 2m

# A job that is unhealthy this long after a growth, or measurably slower, goes back to its earlier size. 0s turns it off.
probation: 10m

# The most that a job can ask for with autoscale/hold-until or autoscale/save-timeout. 0s turns hold-until off.
max_hold: 30m

# Room that growth leaves free, as for notebooks. See shared-cluster.yaml.
reserve: []

# Node labels on which a job's workers must agree. These name a GPU's model. [] turns it off.
keep_together:
  - nvidia.com/gpu.product
  - amd.com/gpu.product-name
  - cloud.google.com/gke-accelerator
  - eks.amazonaws.com/instance-gpu-name
  - k8s.amazonaws.com/accelerator
  - karpenter.k8s.aws/instance-gpu-name
  - karpenter.azure.com/sku-gpu-name

# A label selector for the nodes that are paid for anyway, whatever node autoscaler owns them. By default there
# are none.
# fixed_nodes: {pool: prepaid}

# Pod logs are read even without this. Give it to use Prometheus or patterns of your own, or to turn logs off; a new job
# then also waits to show whether it reports a speed. See docs/speed.md.
speed: null

# To share room by team and not by job, give `teams`. See shared-cluster.yaml.
teams: null

# When a job in Kueue grows into its cohort's quota: `never`, `always`, or `safe`, where no queue could evict it for that.
kueue_borrowing: safe

# Kueue's waitForPodsReady.timeout, or its recoveryTimeout if that is shorter.
kueue_ready_timeout: 30m

# Manage jobs only in these namespaces, or everywhere if there are none. Pods everywhere are always counted.
namespaces: []

# Rules that opt jobs in without annotations. See shared-cluster.yaml.
jobs: []

# Workload kinds of your own. See docs/settings.md.
kinds: []
