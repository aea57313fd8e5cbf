apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: elasticquotas.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names:
    kind: ElasticQuota
    plural: elasticquotas
    singular: elasticquota
    shortNames: [eq, eqs]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Used, type: string, jsonPath: .status.used}
    - {name: Min, type: string, jsonPath: .spec.min}
    - {name: Max, type: string, jsonPath: .spec.max}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: A namespace's share of the cluster, which others may borrow while it is idle.
        type: object
        properties:
          spec:
            type: object
            properties:
              min:
                description: What the namespace can always have, by preempting borrowers if need be.
                type: object
                additionalProperties: &quantity
                  x-kubernetes-int-or-string: true
                  pattern: '^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
              max:
                description: The most that it may use, with what it borrows.
                type: object
                additionalProperties: *quantity
          status:
            description: Kept current by pyscheduler controller.
            type: object
            properties:
              used:
                description: What the namespace's bound, unfinished pods request.
                type: object
                additionalProperties: *quantity
