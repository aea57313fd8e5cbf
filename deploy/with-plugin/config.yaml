# This takes the place of base/config.yaml, so it has those profiles, each with the plugin.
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
- schedulerName: pyscheduler-binpack
  plugins:
    multiPoint:
      enabled:
      - name: RequireLabel
      disabled:
      - name: NodeResourcesBalancedAllocation
  pluginConfig:
  - name: NodeResourcesFit
    args:
      scoringStrategy:
        type: MostAllocated
  - name: PodTopologySpread
    args:
      defaultingType: List
