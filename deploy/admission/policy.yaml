# Only the profile's pods are held to a Queue. This closes the ways round it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pyscheduler-gpu
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [CREATE, UPDATE]
      resources: [pods]
  variables:
  - name: profile
    expression: "'pyscheduler-gpu'"
  # These say which queue pays for a pod, and whether the pod is preemptible.
  - name: changedCharges
    expression: >-
      ['pyscheduler.io/charged-to', 'pyscheduler.io/charged-as'].filter(key,
      object.metadata.?annotations[?key].orValue('') !=
      oldObject.metadata.?annotations[?key].orValue(''))
  # Pods from before the policy must still be able to change, and to lose their finalizers.
  - name: isNew
    expression: request.operation == 'CREATE'
  validations:
  - expression: "!variables.isNew || object.spec.schedulerName == variables.profile"
    messageExpression: >-
      'namespace ' + request.namespace + ' belongs to a queue, so its pods must have schedulerName: '
      + variables.profile
    reason: Forbidden
  - expression: "!variables.isNew || !has(object.spec.nodeName)"
    message: a pod in a queue's namespace may not set nodeName; choose its node with a nodeSelector
    reason: Forbidden
  # The scheduler writes them with the Binding, which is no update of the pod.
  - expression: variables.isNew || !has(oldObject.spec.nodeName) || variables.changedCharges == []
    messageExpression: >-
      'the annotation ' + variables.changedCharges[0] + ' of a bound pod may not change'
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pyscheduler-gpu
spec:
  policyName: pyscheduler-gpu
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchExpressions:
      - {key: pyscheduler.io/queue, operator: Exists}
