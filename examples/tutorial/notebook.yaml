# The pod of docs/tutorial.md that needs the job's room. It knows nothing of autoscale.
apiVersion: v1
kind: Pod
metadata: {name: notebook, namespace: tutorial}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: notebook
      image: busybox
      command: [sleep, "86400"]
      resources:
        limits: {example.com/gpu: 3}
