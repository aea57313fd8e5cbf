# Without it the Lease's renewals would queue at a busy API server behind our own Bindings.
# It grants nothing: the Role says which Lease may be used.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: pyscheduler
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 200
  distinguisherMethod:
    type: ByUser
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: pyscheduler
        namespace: pyscheduler
    resourceRules:
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: ["*"]
      namespaces: ["*"]
