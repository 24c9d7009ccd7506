# The job of docs/tutorial.md. Its workers only sleep; ../elastic-job.yaml really trains.
apiVersion: batch/v1
kind: Job
metadata:
  name: bert
  namespace: tutorial
  annotations:
    # Its command shows no elastic launcher, so its owner has to say that it survives a resize.
    autoscale/resize: in-place
    # It has no work to lose, so a growth need not wait for its next checkpoint.
    autoscale/checkpoint-interval: 0s
spec:
  # Indexed, with the two counts equal: Kubernetes lets such a Job be resized, and removes the highest indexes first.
  completionMode: Indexed
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: OnFailure
      terminationGracePeriodSeconds: 1
      containers:
        - name: trainer
          image: busybox
          command: [sleep, "86400"]
          resources:
            limits: {example.com/gpu: 1}
