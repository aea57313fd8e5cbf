# This takes the place of batch/config.yaml, so it has those profiles, each with the plugin.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: pyscheduler  # the Role in base allows this Lease alone
profiles:
- schedulerName: pyscheduler
  plugins:
    queueSort: &gangs-together
      enabled:
      - name: Coscheduling
      disabled:
      - name: "*"
    multiPoint:
      enabled:
      - name: RequireLabel
- schedulerName: pyscheduler-binpack
  plugins:
    queueSort: *gangs-together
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
- schedulerName: pyscheduler-batch
  plugins:
    queueSort: *gangs-together
    multiPoint:
      enabled:
      - name: Coscheduling
      - name: CapacityScheduling
      - name: RequireLabel
      disabled:
      - name: DefaultPreemption
