# Mounts these files into the stock image. with-plugin and batch-with-plugin use it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
- name: pyscheduler-plugins
  files:
  - require_label.py
  options:
    # Under one name, an edit reaches the pods that are running.
    disableNameSuffixHash: true
    labels:
      app.kubernetes.io/name: pyscheduler
      app.kubernetes.io/instance: pyscheduler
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
