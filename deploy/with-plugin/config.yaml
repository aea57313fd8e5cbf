apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: pyscheduler  # the Role in base allows this Lease alone
profiles:
- schedulerName: pyscheduler
  plugins:
    multiPoint:
      enabled:
      - name: RequireLabel
