# A RayCluster, for KubeRay, whose GPU workers fill idle capacity. Its bounds are those of each worker group.
#
# Only the work on it decides whether it survives a resize. Ray Train does with
# ScalingConfig(num_workers=(1, 8)) and FailureConfig(max_failures=-1), and a script that resumes from a checkpoint.
# By default it leaves an added worker idle, and ends at the first shrink.
#
#   kubectl apply -f examples/raycluster.yaml
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ray
  annotations:
    autoscale/enabled: "true"
    # Keep this only if the work on the cluster is as described above.
    autoscale/resize: in-place
spec:
  rayVersion: 2.52.0
  # Ray's own autoscaler would write the same fields.
  enableInTreeAutoscaling: false
  headGroupSpec:
    # No tasks on the head, so that losing workers never takes it down.
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        containers:
          - name: ray-head
            image: rayproject/ray:2.52.0
            resources:
              limits: {cpu: "2", memory: 8Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 1
      minReplicas: 1
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray-worker
              image: rayproject/ray:2.52.0-gpu
              resources:
                limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}
