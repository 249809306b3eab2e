# Alerts on Session Watchdog's own health. Hung sessions are for `session-watchdog notify`.
# After editing them, run `promtool test rules prometheus/rules.test.yml`.
groups:
  - name: session-watchdog
    rules:
      - alert: SessionWatchdogAbsent
        expr: absent(session_watchdog_leader)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No daemon answers scrapes. Start `session-watchdog serve --http`.

      # A namespace whose daemons have all died has no series, so it is recalled for a day.
      - alert: SessionWatchdogNoLeader
        expr: |
          group by (job, namespace) (max_over_time(session_watchdog_leader[1d]))
          unless on (job, namespace) session_watchdog_leader == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No daemon scans {{ $labels.namespace }}, so no hang is found or freed.

      - alert: SessionWatchdogDaemonDown
        expr: up == 0 and on (job, instance) max_over_time(session_watchdog_build_info[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The daemon at {{ $labels.instance }} answers no scrapes.

      - alert: SessionWatchdogRedisUnavailable
        expr: session_watchdog_redis_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The daemon at {{ $labels.instance }} cannot use Redis. Its log gives the mend.

      - alert: SessionWatchdogNotScanning
        expr: session_watchdog_healthy == 0 and session_watchdog_redis_up == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The daemon at {{ $labels.instance }} is stuck or out of date. See its /healthz.

      - alert: SessionWatchdogLeaderFlapping
        expr: changes(session_watchdog_leader[15m]) > 4
        labels: {severity: warning}
        annotations:
          summary: The daemon at {{ $labels.instance }} keeps losing the lead. Check its CPU and link.

      - alert: SessionWatchdogBrokerUnavailable
        expr: session_watchdog_broker_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The MQTT broker is away, so alerts of {{ $labels.namespace }} wait in Redis.

      # A busy relay often has a backlog. Only one that is stuck never sees it shrink.
      - alert: SessionWatchdogRelayStuck
        expr: |
          session_watchdog_relay_backlog_events > 0
          and resets(session_watchdog_relay_backlog_events[5m]) == 0
          and session_watchdog_broker_up == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The broker takes no alerts of {{ $labels.namespace }}. Check its ACL and limits.

      - alert: SessionWatchdogEventLogFilling
        expr: session_watchdog_relay_backlog_events > 50000
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Over 50,000 alerts of {{ $labels.namespace }} wait. At 100,000 the oldest are lost.

      - alert: SessionWatchdogDetectionLate
        expr: |
          histogram_quantile(0.9, sum by (job, namespace, le) (
            rate(session_watchdog_detection_lateness_seconds_bucket[5m])
          )) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Verdicts in {{ $labels.namespace }} come over 5 s late. Check the load on Redis.

      - alert: SessionWatchdogSnapshotsFailing
        expr: increase(session_watchdog_snapshots_total{result="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Snapshots fail at {{ $labels.instance }}. The event snapshot_failed says why.

      - alert: SessionWatchdogRecordsSkipped
        expr: increase(session_watchdog_records_skipped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Records in {{ $labels.namespace }} cannot be read. See record_skipped in the log.
