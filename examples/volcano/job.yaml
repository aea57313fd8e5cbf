apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: train}
spec:
  schedulerName: pyscheduler-batch
  minAvailable: 4
  queue: default
  maxRetry: 3
  policies:
    - {event: PodFailed, action: RestartJob}
  tasks:
    - name: worker
      replicas: 4
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: worker
              image: busybox
              command: [sleep, "60"]
              resources:
                requests: {cpu: 1}
