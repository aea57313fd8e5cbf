apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: pyscheduler
  plugins:
    multiPoint:
      enabled:
      - name: Approval
  pluginConfig:
  - name: Approval
    args:
      patience: 5m
