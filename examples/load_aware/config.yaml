apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: pyscheduler
  plugins:
    score:
      # These two spread pods by their requests, which works against packing by load.
      disabled:
      - name: NodeResourcesFit
      - name: NodeResourcesBalancedAllocation
      enabled:
      - name: TargetLoadPacking
  pluginConfig:
  - name: TargetLoadPacking
    args:
      targetUtilization: 50
      # Without this, load is read from the metrics API.
      # metricProvider: {type: Prometheus, address: "http://prometheus-k8s.monitoring:9090"}
