# Without the Prometheus Operator, what is under `spec` is an ordinary rule file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: pyscheduler
spec:
  groups:
  - name: pyscheduler
    rules:
    - alert: PyschedulerDown
      expr: absent(up{job="pyscheduler"} == 1)
      for: 5m
      labels: {severity: critical, job: pyscheduler}
      annotations:
        summary: No replica can be scraped.
    - alert: PyschedulerHasNoLeader
      expr: max by (job) (leader_election_master_status{job="pyscheduler"}) == 0
      for: 3m
      labels: {severity: critical}
      annotations:
        summary: No replica holds the Lease, so no pod is being scheduled.
    # A standby queues pods too, and rightly tries none.
    - alert: PyschedulerStalled
      expr: |
        scheduler_pending_pods{job="pyscheduler", queue="active"} > 0
        unless on (instance) leader_election_master_status{job="pyscheduler"} == 0
        unless on (instance) rate(scheduler_schedule_attempts_total{job="pyscheduler"}[5m]) > 0
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: Pods are queued, but the leader finishes no attempt.
    - alert: PyschedulerReplicaDown
      expr: up{job="pyscheduler"} == 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: A replica cannot be scraped, so there may be no standby.
    - alert: PyschedulerAttemptsFailing
      expr: |
        sum by (job, profile) (rate(scheduler_schedule_attempts_total{job="pyscheduler", result="error"}[5m]))
        / sum by (job, profile) (rate(scheduler_schedule_attempts_total{job="pyscheduler"}[5m]))
        > 0.1
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Over a tenth of a profile's attempts end in an error.
    - alert: PyschedulerRequestsRefused
      expr: sum by (job) (rate(rest_client_requests_total{job="pyscheduler", code=~"401|403"}[5m])) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: The API server keeps refusing the scheduler's requests.
    - alert: PyschedulerRequestsFailing
      expr: |
        sum by (job) (rate(rest_client_requests_total{job="pyscheduler", code=~"429|5..|<error>"}[5m]))
        / sum by (job) (rate(rest_client_requests_total{job="pyscheduler"}[5m]))
        > 0.1
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Over a tenth of the requests to the API server fail or are throttled.
    - alert: PyschedulerReloadFailed
      expr: min by (job) (scheduler_config_last_reload_successful{job="pyscheduler"}) == 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: A changed configuration or plugin was refused, and a new replica would not start.
    # The window bridges a change of leader, and starts again if the guarantee was met in it.
    - alert: PyschedulerGuaranteeNotMet
      expr: |
        min by (job, queue, resource) (
          min_over_time(scheduler_fairshare_unmet_guarantee{job="pyscheduler"}[5m])
        ) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Jobs wait in a queue that has less than its guarantee.
        description: Queue {{ $labels.queue }} lacks {{ $value }} {{ $labels.resource }} of its guarantee.
