# kubectl apply -k deploy/with-plugin
# The stock image with a plugin from a ConfigMap. Edit a file and apply again: no pod restarts.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pyscheduler
resources:
- ../base
images:
- name: pyscheduler
  newName: pyscheduler  # where you pushed the image
  newTag: 0.1.0
generatorOptions:
  disableNameSuffixHash: true
configMapGenerator:
- name: pyscheduler-plugins
  files:
  - require_label.py
- name: pyscheduler-config
  behavior: replace
  files:
  - config.yaml
patches:
- target:
    kind: Deployment
    name: pyscheduler
  patch: |-
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --plugin-dir=/etc/pyscheduler/plugins
    - op: add
      path: /spec/template/spec/containers/0/volumeMounts/-
      value: {name: plugins, mountPath: /etc/pyscheduler/plugins, readOnly: true}
    - op: add
      path: /spec/template/spec/volumes/-
      value: {name: plugins, configMap: {name: pyscheduler-plugins}}
