# kubectl apply -k deploy/gpu, in place of deploy/batch, whose image and CRDs it takes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pyscheduler
labels:
- pairs:
    app.kubernetes.io/name: pyscheduler
    app.kubernetes.io/instance: pyscheduler
resources:
- ../batch
- rbac.yaml
configMapGenerator:
- name: pyscheduler-config
  behavior: replace
  files:
  - config.yaml
  options:
    disableNameSuffixHash: true
