# yaml-language-server: $schema=../schemas/config.schema.json
#
# Training shares the cluster with services, which must be able to scale up without waiting for a job to shrink.

max_load_desired:
  cpu: 80%
  memory: 85%
  nvidia.com/gpu: 90%

# Services come and go through the day. Do not chase every dip.
cooldown: 15m

namespaces: [research, speech, vision]

# Room is shared among teams first, so ten jobs get a team no more than one does.
teams:
  by: namespace
  shares:
    # It gets 64 GPUs before anybody else gets more. While it does not use them, they are lent.
    vision: {namespaces: [vision, vision-*], weight: 2, guaranteed: {nvidia.com/gpu: 64}, limit: {nvidia.com/gpu: 160}}
    speech: {guaranteed: {nvidia.com/gpu: 16}}
    # Any other namespace, such as research, is a team of weight 1.

# Growth leaves room for eight notebooks in working hours, so that one which starts restarts no job.
reserve:
  - name: notebooks
    count: 8
    requests: {nvidia.com/gpu: 1, cpu: 4, memory: 32Gi}
    nodes: {pool: h100}
    tolerations: [{key: nvidia.com/gpu, operator: Exists}]
    when: Mon-Fri 08:00-19:00 Europe/Berlin

# A job may guard a checkpoint with autoscale/hold-until, for this long at most.
# To stop all resizes for a while, there is no setting: run `autoscale pause --for 2h`.
max_hold: 15m

# The first rule that matches a job applies. The job's own annotations win over it, unless it says enforce,
# paused: true or enabled: false.
jobs:
  # Benchmarks must keep the size that they were given.
  - name: bench-*
    enabled: false

  # A sweep is a queue of independent trials, so a resize restarts nothing. Without min_replicas, a job would never go
  # below the size that it was submitted with.
  - kind: Job
    labels: {workload: sweep}
    min_replicas: 1
    max_replicas: 20
    cooldown: 1m
    restart_cost: 0s
    checkpoint_interval: 0s

  # A job may ask for less than this, and never for more.
  - namespace: speech
    kind: PyTorchJob
    max_replicas: 8
    enforce: true
