# Every object, and the Lease, is named after the release.

image:
  repository: pyscheduler  # where you pushed the image
  tag: ""  # the chart's appVersion if empty
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# The fields of a KubeSchedulerConfiguration. A list that you set replaces the one here,
# so copy the profiles that you want to keep.
config:
  profiles:
  - schedulerName: pyscheduler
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
    - name: PodTopologySpread
      args:
        defaultingType: List

# The release whose scheduling to follow, in quotes, such as "1.36". If empty, the API server's.
kubernetesVersion: ""

# Your own plugins, as file names and their texts. Enable them in config or an added profile.
# An edit restarts no pod. From a file: --set-file 'plugins.my_plugin\.py=my_plugin.py'
plugins: {}

resources:
  requests:
    cpu: 250m
    memory: 512Mi
  limits:
    memory: 2Gi

# An existing class. If empty, the chart makes its own.
priorityClassName: ""
# Puts requests for the Leases in the API server's priority level leader-election.
flowSchema: true
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
podAnnotations: {}

# More flags for `pyscheduler run`, such as --v=2.
extraArgs: []
extraVolumes: []
extraVolumeMounts: []
# More rules for the ClusterRole, for plugins that read or write other resources.
extraRules: []

batch:
  # Adds the profile RELEASE-batch (unless config has one of that name), the RBAC of the optional
  # plugins, and the controller. Every profile then sorts the queue with Coscheduling.
  # The added profile takes the first profile's addedAffinity, and so keeps to the same nodes.
  enabled: false
  # More for the added profile: plugins, pluginConfig and percentageOfNodesToScore. Lists are
  # added to its own, as in {plugins: {multiPoint: {enabled: [{name: MyPlugin}]}}}.
  # Coscheduling's args go from here to every profile, as in
  # {pluginConfig: [{name: Coscheduling, args: {inferGangs: true}}]}.
  profile: {}
  # Adds to the roles view, edit and admin: read PodGroups, quotas and Queues, and write PodGroups.
  userRoles: true
  # Turn on those that the cluster lacks. They stay when the release is removed.
  crds:
    podgroups: false
    elasticquotas: false
    queues: false
    noderesourcetopologies: false
  controller:
    # One release's controller serves the whole cluster, so set 0 in any other.
    replicas: 1
    extraArgs: []
    resources:
      requests:
        cpu: 50m
        memory: 192Mi
      limits:
        memory: 1Gi

gpu:
  # Adds all that batch.enabled does, and the profile RELEASE-gpu (unless config has one of that
  # name), with Coscheduling and FairShare. Its Queues need the CRD batch.crds.queues.
  # It takes Coscheduling's args from RELEASE-batch, and has inferGangs on unless they state it.
  enabled: false
  # More for that profile, as in batch.profile. For example,
  # {pluginConfig: [{name: FairShare, args: {usageHalfLife: 24h}}]}.
  # Of Coscheduling's args it takes only inferGangs, which then holds for this profile alone.
  profile: {}
  # Lets system:authenticated read Queues. If false, bind RELEASE-queue-reader to your own groups.
  everyoneReadsQueues: true
  # Holds the pods of namespaces with the label pyscheduler.io/queue to that profile.
  # Turn it on in one release only.
  admissionPolicy: false

monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false
  # For the ServiceMonitor and the PrometheusRule, if your Prometheus selects them by label.
  labels: {}
