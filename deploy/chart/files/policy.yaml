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
  - name: charge
    expression: "'pyscheduler.io/charged-to'"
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
  # The scheduler writes it with the Binding, which is no update of the pod.
  - expression: >-
      variables.isNew || !has(oldObject.spec.nodeName) ||
      object.metadata.?annotations[?variables.charge].orValue('') ==
      oldObject.metadata.?annotations[?variables.charge].orValue('')
    messageExpression: "'the annotation ' + variables.charge + ' of a bound pod may not change'"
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
