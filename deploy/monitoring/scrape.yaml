# The scheduler's certificate is self-signed, so it is shown a token that can only read metrics,
# and not Prometheus's own.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pyscheduler-scraper
---
apiVersion: v1
kind: Secret
metadata:
  name: pyscheduler-scraper
  annotations:
    kubernetes.io/service-account.name: pyscheduler-scraper
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pyscheduler-scraper
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pyscheduler-metrics-reader
subjects:
- kind: ServiceAccount
  name: pyscheduler-scraper
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: pyscheduler
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pyscheduler
      app.kubernetes.io/instance: pyscheduler
      app.kubernetes.io/component: scheduler
  endpoints:
  - port: https
    scheme: https
    interval: 30s
    authorization:
      credentials:
        name: pyscheduler-scraper
        key: token
    tlsConfig:
      insecureSkipVerify: true
