# kubectl apply -k deploy/admission, beside deploy/gpu.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
- pairs:
    app.kubernetes.io/name: pyscheduler
    app.kubernetes.io/instance: pyscheduler
resources:
- policy.yaml
