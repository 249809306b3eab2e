# promtool test rules prometheus/rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: A takeover is no alarm, and the death of the last daemon is
    interval: 1m
    input_series:
      - series: 'session_watchdog_leader{job="watchdog",instance="a",namespace="prod"}'
        values: 1x4 stale
      - series: 'session_watchdog_leader{job="watchdog",instance="b",namespace="prod"}'
        values: 0x5 1x9 stale
    alert_rule_test:
      - alertname: SessionWatchdogNoLeader
        eval_time: 6m
        exp_alerts: []
      - alertname: SessionWatchdogNoLeader
        eval_time: 15m
        exp_alerts: []
      - alertname: SessionWatchdogAbsent
        eval_time: 15m
        exp_alerts: []
      - alertname: SessionWatchdogNoLeader
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: critical, job: watchdog, namespace: prod}
            exp_annotations:
              summary: No daemon scans prod, so no hang is found or freed.
      - alertname: SessionWatchdogAbsent
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No daemon answers scrapes. Start `session-watchdog serve --http`.
      - alertname: SessionWatchdogLeaderFlapping
        eval_time: 15m
        exp_alerts: []

  - name: A daemon that is down is told from any other target
    interval: 1m
    input_series:
      - series: 'up{job="watchdog",instance="a"}'
        values: 1x1 0x10
      - series: 'session_watchdog_build_info{job="watchdog",instance="a"}'
        values: 1x1 stale
      - series: 'up{job="watchdog",instance="other"}'
        values: 0x12
    alert_rule_test:
      - alertname: SessionWatchdogDaemonDown
        eval_time: 5m
        exp_alerts: []
      - alertname: SessionWatchdogDaemonDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, job: watchdog, instance: a}
            exp_annotations:
              summary: The daemon at a answers no scrapes.

  - name: A Redis that is away is told from a scan that is stuck
    interval: 1m
    input_series:
      - series: 'session_watchdog_leader{job="watchdog",instance="a",namespace="prod"}'
        values: 1 0x10
      - series: 'session_watchdog_healthy{job="watchdog",instance="a",namespace="prod"}'
        values: 1 0x10
      - series: 'session_watchdog_redis_up{job="watchdog",instance="a",namespace="prod"}'
        values: 1 0x4 1x5
    alert_rule_test:
      - alertname: SessionWatchdogNoLeader
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: watchdog, namespace: prod}
            exp_annotations:
              summary: No daemon scans prod, so no hang is found or freed.
      - alertname: SessionWatchdogRedisUnavailable
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: watchdog, instance: a, namespace: prod}
            exp_annotations:
              summary: The daemon at a cannot use Redis. Its log gives the mend.
      - alertname: SessionWatchdogNotScanning
        eval_time: 3m
        exp_alerts: []
      - alertname: SessionWatchdogRedisUnavailable
        eval_time: 9m
        exp_alerts: []
      - alertname: SessionWatchdogNotScanning
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, job: watchdog, instance: a, namespace: prod}
            exp_annotations:
              summary: The daemon at a is stuck or out of date. See its /healthz.

  - name: A lead that comes and goes
    interval: 1m
    input_series:
      - series: 'session_watchdog_leader{job="watchdog",instance="a",namespace="prod"}'
        values: 1 0 1 0 1 0
    alert_rule_test:
      - alertname: SessionWatchdogLeaderFlapping
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: watchdog, instance: a, namespace: prod}
            exp_annotations:
              summary: The daemon at a keeps losing the lead. Check its CPU and link.

  - name: A broker that is away is told from one that refuses
    interval: 1m
    input_series:
      - series: 'session_watchdog_broker_up{job="watchdog",instance="a",namespace="prod"}'
        values: 0x9 1x10
      - series: 'session_watchdog_relay_backlog_events{job="watchdog",instance="a",namespace="prod"}'
        values: 1+1x20
    alert_rule_test:
      - alertname: SessionWatchdogBrokerUnavailable
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: watchdog, instance: a, namespace: prod}
            exp_annotations:
              summary: The MQTT broker is away, so alerts of prod wait in Redis.
      - alertname: SessionWatchdogRelayStuck
        eval_time: 8m
        exp_alerts: []
      - alertname: SessionWatchdogBrokerUnavailable
        eval_time: 16m
        exp_alerts: []
      - alertname: SessionWatchdogRelayStuck
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: watchdog, instance: a, namespace: prod}
            exp_annotations:
              summary: The broker takes no alerts of prod. Check its ACL and limits.
      - alertname: SessionWatchdogEventLogFilling
        eval_time: 16m
        exp_alerts: []

  - name: A busy relay is not stuck, until the log fills
    interval: 1m
    input_series:
      - series: 'session_watchdog_broker_up{job="watchdog",instance="a",namespace="prod"}'
        values: 1x15
      - series: 'session_watchdog_relay_backlog_events{job="watchdog",instance="a",namespace="prod"}'
        values: 5 9 2 7 3 8 1 6 4 9 60000 70000
    alert_rule_test:
      - alertname: SessionWatchdogRelayStuck
        eval_time: 9m
        exp_alerts: []
      - alertname: SessionWatchdogEventLogFilling
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: watchdog, instance: a, namespace: prod}
            exp_annotations:
              summary: Over 50,000 alerts of prod wait. At 100,000 the oldest are lost.

  - name: One late burst is no alarm, and lateness that lasts is
    interval: 1m
    input_series:
      - series: 'session_watchdog_detection_lateness_seconds_bucket{job="watchdog",instance="a",namespace="prod",le="5.0"}'
        values: 0x20 0x20
      - series: 'session_watchdog_detection_lateness_seconds_bucket{job="watchdog",instance="a",namespace="prod",le="10.0"}'
        values: 0 900x19 900+10x20
      - series: 'session_watchdog_detection_lateness_seconds_bucket{job="watchdog",instance="a",namespace="prod",le="+Inf"}'
        values: 0 900x19 900+10x20
    alert_rule_test:
      - alertname: SessionWatchdogDetectionLate
        eval_time: 5m
        exp_alerts: []
      - alertname: SessionWatchdogDetectionLate
        eval_time: 12m
        exp_alerts: []
      - alertname: SessionWatchdogDetectionLate
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: watchdog, namespace: prod}
            exp_annotations:
              summary: Verdicts in prod come over 5 s late. Check the load on Redis.

  - name: Failures are told for a quarter of an hour
    interval: 1m
    input_series:
      - series: 'session_watchdog_snapshots_total{job="watchdog",instance="a",namespace="prod",result="failed"}'
        values: 0x2 1x20
      - series: 'session_watchdog_snapshots_total{job="watchdog",instance="a",namespace="prod",result="exported"}'
        values: 0+5x22
      - series: 'session_watchdog_records_skipped_total{job="watchdog",instance="a",namespace="prod"}'
        values: 0x2 1x20
    alert_rule_test:
      - alertname: SessionWatchdogSnapshotsFailing
        eval_time: 2m
        exp_alerts: []
      - alertname: SessionWatchdogSnapshotsFailing
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: watchdog, instance: a, namespace: prod, result: failed}
            exp_annotations:
              summary: Snapshots fail at a. The event snapshot_failed says why.
      - alertname: SessionWatchdogRecordsSkipped
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: watchdog, instance: a, namespace: prod}
            exp_annotations:
              summary: Records in prod cannot be read. See record_skipped in the log.
      - alertname: SessionWatchdogRecordsSkipped
        eval_time: 20m
        exp_alerts: []
