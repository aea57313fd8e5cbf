apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderesourcetopologies.topology.node.k8s.io
  annotations:
    # The API server asks this of any group under k8s.io.
    api-approved.kubernetes.io: https://github.com/kubernetes/enhancements/pull/1870
spec:
  group: topology.node.k8s.io
  scope: Cluster
  names:
    kind: NodeResourceTopology
    plural: noderesourcetopologies
    singular: noderesourcetopology
    shortNames: [node-res-topo]
  versions:
  - name: v1alpha2
    served: true
    storage: true
    schema: &schema
      openAPIV3Schema:
        description: The NUMA zones of the node of the same name, as an exporter on it reports them.
        type: object
        required: [zones]
        properties:
          attributes: &attributes
            description: Named facts, such as topologyManagerPolicy and topologyManagerScope.
            type: array
            items:
              type: object
              required: [name, value]
              properties:
                name: {type: string}
                value: {type: string}
          topologyPolicies:
            description: The older way to give the policy and scope.
            type: array
            items: {type: string}
          zones:
            type: array
            items:
              type: object
              required: [name, type]
              properties:
                name: {type: string}
                type:
                  description: Node for a NUMA zone.
                  type: string
                parent: {type: string}
                attributes: *attributes
                costs:
                  description: The distance to each zone.
                  type: array
                  items:
                    type: object
                    required: [name, value]
                    properties:
                      name: {type: string}
                      value: {type: integer, format: int64}
                resources:
                  type: array
                  items:
                    type: object
                    required: [name, capacity, allocatable, available]
                    properties:
                      name: {type: string}
                      capacity: &quantity
                        x-kubernetes-int-or-string: true
                        pattern: '^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
                      allocatable: *quantity
                      available: *quantity
  # For older exporters.
  - name: v1alpha1
    served: true
    storage: false
    schema: *schema
