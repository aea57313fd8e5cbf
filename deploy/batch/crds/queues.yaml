apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.pyscheduler.io
spec:
  group: pyscheduler.io
  scope: Cluster
  names:
    kind: Queue
    plural: queues
    singular: queue
    shortNames: [pyq]  # Volcano's and KAI's kinds are named queues too
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Parent, type: string, jsonPath: .spec.parent}
    - {name: Resource, type: string, jsonPath: .status.summary.resource}
    - {name: Guaranteed, type: string, jsonPath: .status.summary.guaranteed}
    - {name: Share, type: string, jsonPath: .status.summary.share, priority: 1}
    - {name: Used, type: string, jsonPath: .status.summary.used}
    - {name: Borrowed, type: string, jsonPath: .status.summary.borrowed}
    - {name: Waiting, type: string, jsonPath: .status.summary.waiting}
    - {name: Waiting-Jobs, type: integer, jsonPath: .status.waitingJobs, priority: 1}
    - {name: Weight, type: number, jsonPath: .spec.weight, priority: 1}
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: >-
          A team's or a department's share of the cluster, for profiles with the plugin FairShare.
          A pod joins by the label pyscheduler.io/queue, on itself, its PodGroup or its namespace.
        type: object
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 63
          message: a queue's name is used as a label's value, so it may have at most 63 characters
        - rule: '!has(self.spec) || !has(self.spec.parent) || self.spec.parent != self.metadata.name'
          fieldPath: .spec.parent
          message: a queue cannot be its own parent
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            description: What the queue is owed, and who may use it.
            type: object
            default: {}
            x-kubernetes-validations:
            - rule: '!has(self.parent) || !has(self.nodeSelector) || size(self.nodeSelector) == 0'
              fieldPath: .nodeSelector
              message: only a queue with no parent may have a nodeSelector, which holds for its tree
            # The amounts go through a list, since 1.31 ignores their maxLength in estimating the cost.
            - rule: >-
                !has(self.guaranteed) || !has(self.limit) || self.guaranteed.all(r,
                !(r in self.limit) ||
                [[self.guaranteed[r], self.limit[r]].map(amount, quantity(string(amount)))]
                .all(pair, pair[0].compareTo(pair[1]) <= 0))
              fieldPath: .guaranteed
              message: no resource's guarantee may be more than its limit
            properties:
              parent:
                description: The queue whose share this one divides with its siblings.
                type: string
                maxLength: 63
                pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'
              namespaces:
                description: The namespaces whose pods may use the queue, or "*" for all.
                type: array
                x-kubernetes-list-type: set
                items:
                  type: string
                  maxLength: 63
                  pattern: '^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$'
              guaranteed:
                description: >-
                  What the queue gets first, as far as it has demand. Others may borrow it while it
                  is idle. Devices count under deviceclass.resource.kubernetes.io/CLASS. Write a
                  fraction as 500m, or in quotes.
                type: object
                maxProperties: 64
                additionalProperties: &quantity
                  x-kubernetes-int-or-string: true
                  minimum: 0
                  maxLength: 64
                  pattern: '^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$'
              limit:
                description: >-
                  The most that it may use, with what it borrows. A resource that is not named is
                  not limited.
                type: object
                maxProperties: 64
                additionalProperties: *quantity
              weight:
                description: Its part, beside its siblings', of what is left after the guarantees.
                type: number
                default: 1
                minimum: 0
                exclusiveMinimum: true
              nodeSelector:
                description: >-
                  The labels of the nodes that this queue and those under it share. Only a queue
                  with no parent may have it.
                type: object
                maxProperties: 64
                additionalProperties:
                  type: string
                  maxLength: 63
                  pattern: '^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$'
                x-kubernetes-validations:
                - rule: >-
                    self.all(key, key.matches(
                    '^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                  message: each key must be a label's name, such as example.com/pool
              minRuntime:
                description: How long its pods run before they may be reclaimed, such as 10m or 1h30m.
                type: string
                maxLength: 64
                x-kubernetes-validations:
                - rule: >-
                    self.matches('^(0|(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|ms|s|m|h))+)$')
                    && duration(self) >= duration('0s')
                  message: must be a duration such as 90s, 10m or 1h30m
              dequeue:
                description: >-
                  What may overtake a job that does not fit. Backfill holds room for the first job
                  that has waited, Strict lets nothing overtake, and Greedy anything that fits.
                type: string
                enum: [Backfill, Strict, Greedy]
                default: Backfill
          status:
            description: Kept current by the scheduler. A queue's figures include those under it.
            type: object
            properties:
              guaranteed:
                description: The guarantee that is in force.
                type: object
                additionalProperties: {type: string}
              share:
                description: What the queue is owed now, given every queue's demand.
                type: object
                additionalProperties: {type: string}
              used:
                description: What its placed, unfinished pods request.
                type: object
                additionalProperties: {type: string}
              borrowed:
                description: What it uses beyond its guarantee.
                type: object
                additionalProperties: {type: string}
              waiting:
                description: What its waiting jobs request.
                type: object
                additionalProperties: {type: string}
              waitingJobs:
                description: How many lone pods and gangs wait.
                type: integer
                minimum: 0
              summary:
                description: The figures of the one resource that says most, for kubectl's columns.
                type: object
                properties:
                  resource: {type: string}
                  guaranteed: {type: string}
                  share: {type: string}
                  used: {type: string}
                  borrowed: {type: string}
                  waiting: {type: string}
              pastUse:
                description: With FairShare's usageHalfLife, the history that a new leader takes over.
                type: object
                properties:
                  fraction:
                    description: The part of its pool that the queue has used, with old use fading.
                    type: number
                  time:
                    description: When that was worked out.
                    type: string
                    format: date-time
              conditions:
                description: Ready is False, and says why, if the spec has a problem.
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {type: string}
                    status: {type: string, enum: ["True", "False", Unknown]}
                    reason: {type: string}
                    message: {type: string}
                    lastTransitionTime: {type: string, format: date-time}
                    observedGeneration: {type: integer, format: int64}
