apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: pyscheduler  # the Role in rbac.yaml allows this Lease alone
profiles:
# Spreads pods, as kube-scheduler does by default.
- schedulerName: pyscheduler
# Fills the fullest nodes first, so that others can be emptied and removed.
- schedulerName: pyscheduler-binpack
  plugins:
    multiPoint:
      disabled:
      - name: NodeResourcesBalancedAllocation
  pluginConfig:
  - name: NodeResourcesFit
    args:
      scoringStrategy:
        type: MostAllocated
  # The default constraints would spread each Deployment. A pod's own still apply.
  - name: PodTopologySpread
    args:
      defaultingType: List
