# A stock Hugging Face Trainer script under autoscale-train, which keeps its batch, data order and schedule at any
# size. It is asked to save before each resize, and so loses no step. The image needs the script and the library.
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  annotations:
    autoscale/max-replicas: "4"
spec:
  backoffLimit: 100
  completionMode: Indexed
  parallelism: 2
  completions: 2
  template:
    spec:
      subdomain: finetune
      restartPolicy: OnFailure
      containers:
        - name: trainer
          image: example.com/finetune:1
          command:
            - autoscale-train
            - run
            - --
            - torchrun
            - --nnodes=2:4
            - --nproc-per-node=1
            - --max-restarts=100
            - --rdzv-backend=c10d
            - --rdzv-endpoint=finetune-0.finetune:29400
            - --rdzv-id=finetune
            - --rdzv-conf=last_call_timeout=5
            - /app/finetune.py
            - /checkpoints/finetune
          env:
            - {name: TORCH_DISABLE_SHARE_RDZV_TCP_STORE, value: "1"}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: checkpoints, mountPath: /checkpoints}
            - {name: autoscale, mountPath: /etc/autoscale}
      volumes:
        # Every worker must see the same checkpoints.
        - name: checkpoints
          persistentVolumeClaim: {claimName: checkpoints}
        # Requests to save arrive here.
        - name: autoscale
          downwardAPI:
            items: [{path: annotations, fieldRef: {fieldPath: metadata.annotations}}]
---
# Gives each pod a name in DNS, such as finetune-0.finetune.
apiVersion: v1
kind: Service
metadata:
  name: finetune
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: finetune
