apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: pyscheduler
  plugins:
    multiPoint:
      enabled:
      - name: AnnotatedGangs
      - name: MinRuntime
  pluginConfig:
  - name: MinRuntime
    args:
      duration: 10m
