# This takes the place of batch/config.yaml, so it has those profiles, and one more.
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
  pluginConfig:
  # All profiles must share these, so each Job of pyscheduler-batch is a gang too.
  - &gang-args
    name: Coscheduling
    args:
      inferGangs: true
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
  - *gang-args
- schedulerName: pyscheduler-batch
  plugins:
    queueSort: *gangs-together
    multiPoint:
      enabled:
      - name: Coscheduling
      - name: CapacityScheduling
      disabled:
      - name: DefaultPreemption
  pluginConfig:
  - *gang-args
# Places each job whole, and shares the cluster between teams by their Queues.
- schedulerName: pyscheduler-gpu
  plugins:
    queueSort: *gangs-together
    multiPoint:
      enabled:
      - name: Coscheduling
      - name: FairShare  # in place of DefaultPreemption
  pluginConfig:
  - *gang-args
  # To make past use count, uncomment the marked lines.
  #> - name: FairShare
  #>   args:
  #>     usageHalfLife: 24h
