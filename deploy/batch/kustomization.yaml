# kubectl apply -k deploy/batch, in place of deploy. The CRDs are apart, in crds/, so that removing
# the scheduler does not take the users' objects with it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pyscheduler
labels:
- pairs:
    app.kubernetes.io/name: pyscheduler
    app.kubernetes.io/instance: pyscheduler
resources:
- ../base
- rbac.yaml
- users.yaml
- flowschema.yaml
- controller.yaml
images:
- name: pyscheduler
  newName: pyscheduler  # where you pushed the image
  newTag: 0.2.0
configMapGenerator:
- name: pyscheduler-config
  behavior: replace
  files:
  - config.yaml
  options:
    disableNameSuffixHash: true
