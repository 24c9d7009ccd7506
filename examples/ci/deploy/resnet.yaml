# The job vision/resnet of ../cluster.json, as its team would keep it in git.
apiVersion: batch/v1
kind: Job
metadata:
  name: resnet
  namespace: vision
  annotations:
    autoscale/min-replicas: "2"
    autoscale/max-replicas: "16"
    # The script in its image runs torchrun with a range, and resumes from a checkpoint at any size.
    autoscale/resize: in-place
spec:
  completionMode: Indexed
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: OnFailure
      nodeSelector:
        pool: a100
      containers:
        - name: main
          image: registry.example.com/resnet:1
          resources:
            requests:
              cpu: 8
              memory: 48Gi
            limits:
              nvidia.com/gpu: 1
