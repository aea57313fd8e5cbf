apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: pyscheduler
  plugins:
    multiPoint:
      enabled:
      - name: GPUFilter
- schedulerName: gpu-scheduler
  plugins:
    multiPoint:
      enabled:
      - name: GPUFilter
      - name: GPUScore
        weight: 5
  pluginConfig:
  - name: GPUScore
    args:
      strategy: MostFree  # or Pack
