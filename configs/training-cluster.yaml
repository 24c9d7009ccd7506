# yaml-language-server: $schema=../schemas/config.schema.json
#
# A cluster that does nothing but training: fill every GPU, and restart jobs seldom.

max_load_desired: 100%
policy: throughput

# A resize here means a checkpoint and a new rendezvous, so it must be worth minutes of lost work.
cooldown: 30m
restart_cost: 3m
min_gain: 30%

jobs:
  # These are started by a script in the image, which is known to resume at a new size. They keep their global batch
  # size only at a power of two.
  - kind: Job
    labels: {workload: pretraining}
    resize: in-place
    min_replicas: 2
    sizes: [2, 4, 8, 16]
    throughput: {2: 100, 4: 195, 8: 370, 16: 660}

  # Bounds come from each PyTorchJob's own elasticPolicy.
  - kind: PyTorchJob
    namespace: research-*
