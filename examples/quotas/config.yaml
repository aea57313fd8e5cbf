apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: pyscheduler
    plugins:
      multiPoint:
        enabled: [{name: CapacityScheduling}]
        disabled: [{name: DefaultPreemption}]  # CapacityScheduling preempts in its place
