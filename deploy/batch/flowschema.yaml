# As for the scheduler, in base.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: pyscheduler-controller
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
        name: pyscheduler-controller
        namespace: pyscheduler
    resourceRules:
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: ["*"]
      namespaces: ["*"]
