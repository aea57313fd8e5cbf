apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: pyscheduler
    plugins:
      multiPoint:
        enabled: [{name: Coscheduling}]
        disabled: [{name: PrioritySort}]  # Coscheduling sorts the queue
    pluginConfig:
      - name: Coscheduling
        args:
          topologyLevels: [example.com/block, example.com/rack]  # the widest first
