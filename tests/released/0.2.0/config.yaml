apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: pyscheduler
profiles:
- schedulerName: pyscheduler
  plugins:
    queueSort: &gangs-together
      enabled:
      - name: Coscheduling
      disabled:
      - name: "*"
- schedulerName: pyscheduler-binpack
  plugins:
    queueSort: *gangs-together
    multiPoint:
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
      disabled:
      - name: DefaultPreemption
# Places each job whole, and shares the cluster between teams by their Queues.
- schedulerName: pyscheduler-gpu
  plugins:
    queueSort: *gangs-together
    multiPoint:
      enabled:
      - name: Coscheduling
      - name: FairShare  # in place of DefaultPreemption
        weight: 10  # for keeping guests off other trees' pools
      - name: LeastFragmentation
      disabled:
      - name: NodeResourcesBalancedAllocation
  pluginConfig:
  # It fills nodes, or one team's small pods would leave no node whole for another's guarantee.
  - name: NodeResourcesFit
    args:
      scoringStrategy:
        type: MostAllocated
        resources: [{name: nvidia.com/gpu, weight: 8}, {name: cpu}, {name: memory}]
  - name: PodTopologySpread
    args:
      defaultingType: List
  - name: Coscheduling
    args:
      inferGangs: true  # any other arg of Coscheduling must be the same in all four profiles
