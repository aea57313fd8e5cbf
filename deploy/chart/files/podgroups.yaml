apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names:
    kind: PodGroup
    plural: podgroups
    singular: podgroup
    shortNames: [pg, pgs]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Phase, type: string, jsonPath: .status.phase}
    - {name: MinMember, type: integer, jsonPath: .spec.minMember}
    - {name: Running, type: integer, jsonPath: .status.running}
    - {name: Succeeded, type: integer, jsonPath: .status.succeeded}
    - {name: Failed, type: integer, jsonPath: .status.failed}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: >-
          Pods that are placed together or not at all. A pod joins by the label
          scheduling.x-k8s.io/pod-group.
        type: object
        properties:
          spec:
            type: object
            properties:
              minMember:
                description: No member is bound until this many fit.
                type: integer
                format: int32
                minimum: 1
              minResources:
                description: No member is bound until the cluster has this much room for the group.
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  pattern: '^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
              scheduleTimeoutSeconds:
                description: How long a member may hold a node while it waits for the others.
                type: integer
                format: int32
          status:
            description: Kept current by pyscheduler controller.
            type: object
            properties:
              phase:
                description: >-
                  Pending, Scheduling, Running, Finished or Failed; or Unknown while some members
                  are bound and the rest cannot be placed.
                type: string
              occupiedBy:
                description: The owners of the members, each as namespace/name.
                type: string
              running: {type: integer, format: int32}
              succeeded: {type: integer, format: int32}
              failed: {type: integer, format: int32}
              scheduleStartTime:
                description: When the group first had minMember pods.
                type: string
                format: date-time
