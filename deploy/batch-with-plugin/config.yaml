# This takes the place of batch/config.yaml, so it has those profiles, each with the plugin.
# To give Coscheduling args, uncomment the marked lines. Only inferGangs may differ by profile.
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
  #> pluginConfig:
  #> - &gang-args
  #>   name: Coscheduling
  #>   args:
  #>     inferGangs: true
  #>     writeVolcanoPhases: false
- schedulerName: pyscheduler-binpack
  plugins:
    queueSort: *gangs-together
    multiPoint:
      enabled:
      - name: RequireLabel
      disabled:
      - name: NodeResourcesBalancedAllocation
  pluginConfig:
  #> - *gang-args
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
  #> pluginConfig: [*gang-args]
