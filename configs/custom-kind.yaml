# yaml-language-server: $schema=../schemas/config.schema.json
#
# Teaches autoscale a kind of your own. docs/settings.md describes every key. This one's objects look like:
#
#   apiVersion: example.com/v1
#   kind: TrainingRun
#   metadata: {name: bert, annotations: {autoscale/enabled: "true", autoscale/resize: in-place}}
#   spec:
#     workers: {count: 2, min: 2, max: 16, template: ...}
#     coordinator: {template: ...}
#
# A job of such a kind needs autoscale/resize, unless its template shows a launcher with a range.

kinds:
  - api_version: example.com/v1
    kind: TrainingRun
    plural: trainingruns

    # The size, which is the one field that a resize writes, and the pod that each replica is.
    replicas: spec.workers.count
    template: spec.workers.template

    # Optional. Without them, each job needs autoscale/max-replicas, and keeps at least its submitted size.
    min_replicas: spec.workers.min
    max_replicas: spec.workers.max

    # The labels by which its workers are found.
    pod_labels:
      example.com/run: "{name}"
      example.com/role: worker

    # Which pods its controller deletes on a shrink. If in doubt leave both out: the default, unknown, is always safe.
    removal_order: highest-index
    index_label: example.com/index

    # Counted, and never resized.
    fixed_parts:
      - template: spec.coordinator.template
        pod_labels:
          example.com/run: "{name}"
          example.com/role: coordinator

    # When to leave it alone.
    finished:
      status.conditions: [Succeeded, Failed]
    suspended:
      spec.suspend: [true]
    succeeded: status.succeededWorkers
