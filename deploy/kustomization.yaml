# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- base
images:
- name: pyscheduler
  newName: pyscheduler  # where you pushed the image
  newTag: 0.2.0
