# kubectl apply -k deploy/batch/crds
# Leave out any that the cluster has already, from scheduler-plugins or a topology exporter.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- podgroups.yaml
- elasticquotas.yaml
- queues.yaml
- noderesourcetopologies.yaml
