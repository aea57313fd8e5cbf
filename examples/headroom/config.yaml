apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: pyscheduler
  plugins:
    multiPoint:
      disabled:
      - name: NodeResourcesFit
      enabled:
      - name: FitWithHeadroom
  pluginConfig:
  - name: FitWithHeadroom
    args:
      headroomPercent: 25
      scoringStrategy:  # one of NodeResourcesFit's own args
        type: MostAllocated
