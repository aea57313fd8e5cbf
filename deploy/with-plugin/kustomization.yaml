# kubectl apply -k deploy/with-plugin, in place of deploy. For deploy/batch, use batch-with-plugin.
# The stock image with the files of ../plugins. Edit one and apply again: no pod restarts.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pyscheduler
resources:
- ../base
components:
- ../plugins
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
