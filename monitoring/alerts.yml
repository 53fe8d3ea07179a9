# Prometheus rules for `tunery serve` and `tunery server`. Scrape both under job names that begin with tunery.
groups:
  - name: tunery-serving
    rules:
      - alert: TuneryDown
        expr: up{job=~"tunery.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: TuneryModelFailsRequests
        expr: |
          sum by (model) (rate(nv_inference_request_failure{reason="BACKEND"}[5m]))
            > 0.01 * sum by (model) (rate(nv_inference_request_success[5m]))
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.model }} fails over 1% of its requests. Its server's log says why."}
      - alert: TuneryModelOverloaded
        expr: |
          sum by (model) (rate(nv_inference_request_failure{reason="REJECTED"}[5m]))
            > 0.05 * sum by (model) (rate(nv_inference_request_success[5m]))
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.model }} refuses requests. Add a replica, or shrink the model."}
      - alert: TuneryRequestsWait
        expr: |
          sum by (model) (rate(nv_inference_queue_duration_us[5m]))
            / sum by (model) (rate(nv_inference_request_success[5m])) > 2e6
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Requests for {{ $labels.model }} wait over 2 seconds on average."}
      - alert: TuneryModelDoesNotLoad
        expr: tunery_model_load_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Version {{ $labels.version }} of {{ $labels.model }} cannot be loaded."}
      - alert: TuneryModelsDoNotFit
        expr: sum by (instance, model) (increase(tunery_model_loads_total[15m])) > 5
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.model }} is loaded again and again. Raise --memory."}

  - name: tunery-jobs
    rules:
      - alert: TuneryDatabaseDown
        expr: tunery_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot reach its database."}
      - alert: TunerySchedulerStalled
        expr: time() - tunery_scheduler_pass_timestamp_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The scheduler of {{ $labels.instance }} has stopped, so no job starts."}
      - alert: TuneryJobsWait
        expr: max(tunery_jobs{status="queued"}) > 0 unless sum(increase(tunery_queue_seconds_count[1h])) > 0
        for: 6h
        labels: {severity: warning}
        annotations: {summary: "Jobs are queued, and none has started for hours. `tunery jobs show` says why."}
      - alert: TuneryAttemptsAreLost
        expr: sum(increase(tunery_attempts_ended_total{outcome=~"fault|vanished|silent"}[1h])) > 5
        labels: {severity: warning}
        annotations: {summary: "Jobs keep losing their processes. Check the machine's memory and disk."}
      - alert: TuneryChoresPileUp
        expr: max(tunery_chores_waiting) > 100
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Checks, webhooks or pushes are not getting through."}
      - alert: TuneryDeploymentFailed
        expr: max(tunery_deployments{status="failed"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A deployment has failed. `tunery deployments list` says why."}
      - alert: TuneryReplicasCrash
        expr: sum(increase(tunery_replica_restarts_total[15m])) > 3
        labels: {severity: warning}
        annotations: {summary: "Replicas of deployments keep crashing."}
