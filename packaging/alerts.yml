# Prometheus alert rules for needled. They expect the scrape job to be named `needle`.
groups:
  - name: needle
    rules:
      - alert: NeedleDown
        expr: up{job="needle"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: NeedleLookupsFail
        expr: >-
          sum by (instance) (rate(needled_requests_total{status=~"5.."}[5m]))
          > 0.01 * sum by (instance) (rate(needled_requests_total[5m]))
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "Over 1% of lookups fail on {{ $labels.instance }}. needled_errors_total has the codes."}
      - alert: NeedleIndexIsStale
        expr: rate(needled_index_failures_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Refreshes keep failing on {{ $labels.instance }}. See last_error in /v1/indexes."}
      - alert: NeedleConnectionsRefused
        expr: rate(needled_connections_refused_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.listener }} port of {{ $labels.instance }} is past --max-connections."}
      - alert: NeedleWalFails
        expr: increase(needle_wal_failures_total[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot write its WAL. Check the data folder's disk."}
      - alert: NeedleCommitsFail
        expr: rate(needle_lake_commit_failures_total[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot commit. Rows wait in its WAL until the buffer is full."}
      - alert: NeedleMaintenanceFails
        expr: rate(needle_lake_maintenance_failures_total[5m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Sweeps keep failing on {{ $labels.instance }}, so deletes may be held up. See its log."}
      - alert: NeedleWritesRefused
        expr: rate(needle_lake_refused_writes_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Rows reach {{ $labels.instance }} faster than it commits them."}
      - alert: NeedleQueriesRefused
        expr: rate(siglake_query_breaker_trips_total{breaker=~"pool_exhausted|admission"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps refusing SQL ({{ $labels.breaker }}). Add memory or replicas."}
      - alert: NeedleJobOutcomesUnwritten
        expr: needle_jobs_unreconciled > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot record how its jobs ended. Check the catalog."}
