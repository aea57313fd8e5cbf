apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pyscheduler
labels:
- pairs:
    app.kubernetes.io/name: pyscheduler
    app.kubernetes.io/instance: pyscheduler
resources:
- namespace.yaml
- rbac.yaml
- flowschema.yaml
- scheduler.yaml
configurations:
- references.yaml
configMapGenerator:
- name: pyscheduler-config
  files:
  - config.yaml
  options:
    # Under one name, an edit reaches the pods that are running.
    disableNameSuffixHash: true
