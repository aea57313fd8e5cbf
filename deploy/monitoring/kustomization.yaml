# kubectl apply -k deploy/monitoring, on a cluster with the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pyscheduler
labels:
- pairs:
    app.kubernetes.io/name: pyscheduler
    app.kubernetes.io/instance: pyscheduler
resources:
- scrape.yaml
- alerts.yaml
configMapGenerator:
- name: pyscheduler-dashboard
  files:
  - pyscheduler.json=dashboard.json
  options:
    disableNameSuffixHash: true
    labels:
      grafana_dashboard: "1"
