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

# A job that is unhealthy this long after a growth, or measurably slower, goes back to its earlier size. 0s turns it off.
probation: 10m

# The most that a job can ask for with autoscale/hold-until. 0s turns that annotation off.
max_hold: 30m

# Room that growth leaves free, as for notebooks. See shared-cluster.yaml.
reserve: []

# Node labels on which a job's workers must agree, such as nvidia.com/gpu.product.
keep_together: []

# To measure each job's speed from Prometheus or from pod logs, give `speed`. See docs/speed.md.

# To share room by team and not by job, give `teams`. See shared-cluster.yaml.

# Manage jobs only in these namespaces, or everywhere if there are none. Pods everywhere are always counted.
namespaces: []

# Rules that opt jobs in without annotations. See shared-cluster.yaml.
jobs: []

# Workload kinds of your own. See docs/workloads.md.
kinds: []
