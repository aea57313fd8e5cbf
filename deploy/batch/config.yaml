# This takes the place of base/config.yaml.
# To give Coscheduling args, uncomment the marked lines. Only inferGangs may differ by profile.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: pyscheduler  # the Role in base allows this Lease alone
profiles:
# The two profiles of base. There is one queue, so every profile has to name the same order.
- schedulerName: pyscheduler
  plugins:
    queueSort: &gangs-together
      enabled:
      - name: Coscheduling
      disabled:
      - name: "*"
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
# Places gangs whole, and holds namespaces to their ElasticQuotas.
- schedulerName: pyscheduler-batch
  plugins:
    queueSort: *gangs-together
    multiPoint:
      enabled:
      - name: Coscheduling
      - name: CapacityScheduling
      disabled:
      - name: DefaultPreemption
  #> pluginConfig: [*gang-args]
