# kubectl apply -k deploy/batch-with-plugin, in place of deploy/batch, whose image it takes.
# The stock image with the files of ../plugins. Edit one and apply again: no pod restarts.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pyscheduler
resources:
- ../batch
components:
- ../plugins
configMapGenerator:
- name: pyscheduler-config
  behavior: replace
  files:
  - config.yaml
  options:
    disableNameSuffixHash: true
