apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: pyscheduler-gpu
    plugins:
      multiPoint:
        enabled: [{name: Coscheduling}, {name: FairShare}]
        disabled: [{name: PrioritySort}]  # Coscheduling sorts the queue
    pluginConfig:
      - name: Coscheduling
        args: {inferGangs: true}  # the pods of a Job start together
