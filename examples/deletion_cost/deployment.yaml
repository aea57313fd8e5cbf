# With `pyscheduler controller` running:
#   kubectl apply -f examples/deletion_cost/deployment.yaml
#   kubectl get pods -l app=web -o custom-columns='NODE:.spec.nodeName,COST:.metadata.annotations.controller\.kubernetes\.io/pod-deletion-cost'
#   kubectl scale deployment/web --replicas=4    # removes the pods on the least-used nodes
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 6
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
      annotations:
        pyscheduler.io/manage-deletion-cost: "true"
    spec:
      schedulerName: pyscheduler-binpack  # any will do, but this one does not refill empty nodes
      containers:
      - name: web
        image: registry.k8s.io/pause:3.10
        resources:
          requests:
            cpu: 500m
            memory: 64Mi
