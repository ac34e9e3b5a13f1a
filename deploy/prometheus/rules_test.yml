# promtool test rules rules_test.yml
rule_files: [rules.yml]

tests:
  - name: the last daemon goes
    interval: 1m
    input_series:
      - series: 'pgdue_build_info{job="pgdue", instance="a"}'
        values: 1x4 stale
      - series: 'pgdue_build_info{job="pgdue", instance="b"}'
        values: 1x9 stale
    alert_rule_test:
      - eval_time: 9m
        alertname: PgdueNoDaemon
        exp_alerts: []
      - eval_time: 11m
        alertname: PgdueNoDaemon
        exp_alerts: []
      - eval_time: 13m
        alertname: PgdueNoDaemon
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No pgdue daemon answers, so no task runs."}

  - name: one daemon loses the database, then both
    interval: 1m
    input_series:
      - series: 'pgdue_database_up{job="pgdue", instance="a"}'
        values: 0x20
      - series: 'pgdue_database_up{job="pgdue", instance="b"}'
        values: 1x9 0x10
    alert_rule_test:
      - eval_time: 9m
        alertname: PgdueDatabaseUnreachable
        exp_alerts: []
      - eval_time: 13m
        alertname: PgdueDatabaseUnreachable
        exp_alerts:
          - exp_labels: {job: pgdue, severity: critical}
            exp_annotations: {summary: "No pgdue daemon can read its database."}

  - name: each cause of lag raises its own alert, once
    interval: 1m
    input_series:
      - series: 'pgdue_lag_seconds{job="pgdue", instance="a", handler="slow"}'
        values: 120x20
      - series: 'pgdue_lag_seconds{job="pgdue", instance="b", handler="slow"}'
        values: 120x20
      - series: 'pgdue_handler_problem{job="pgdue", instance="a", handler="slow"}'
        values: 0x20
      - series: 'pgdue_lag_seconds{job="pgdue", instance="a", handler="burst"}'
        values: 120x2 0x17
      - series: 'pgdue_lag_seconds{job="pgdue", instance="a", handler="paused"}'
        values: 7200x20
      - series: 'pgdue_lag_seconds{job="pgdue", instance="a", handler="braked"}'
        values: 7200x20
      - series: 'pgdue_lag_seconds{job="pgdue", instance="a", handler="broken"}'
        values: 7200x20
      - series: 'pgdue_lag_seconds{job="pgdue", instance="a", handler="orphan"}'
        values: 7200x20
      - series: 'pgdue_handler_paused{job="pgdue", instance="a", handler="paused"}'
        values: 1x20
      - series: 'pgdue_handler_paused{job="pgdue", instance="a", handler="braked"}'
        values: 1x20
      - series: 'pgdue_handler_braked{job="pgdue", instance="a", handler="braked"}'
        values: 1x20
      - series: 'pgdue_handler_problem{job="pgdue", instance="a", handler="broken"}'
        values: 1x20
      - series: 'pgdue_handler_unserved{job="pgdue", instance="a", handler="broken"}'
        values: 1x20
      - series: 'pgdue_handler_unserved{job="pgdue", instance="a", handler="orphan"}'
        values: 1x20
    alert_rule_test:
      - eval_time: 2m
        alertname: PgdueLag
        exp_alerts: []
      - eval_time: 10m
        alertname: PgdueLag
        exp_alerts:
          - exp_labels: {job: pgdue, handler: slow, severity: critical}
            exp_annotations: {summary: "slow is 2m 0s behind."}
      - eval_time: 10m
        alertname: PgdueHandlerProblem
        exp_alerts:
          - exp_labels: {job: pgdue, handler: broken, severity: critical}
            exp_annotations: {summary: "broken has a problem; pgdue doctor says what."}
      - eval_time: 0m
        alertname: PgdueHandlerBraked
        exp_alerts:
          - exp_labels: {job: pgdue, handler: braked, severity: critical}
            exp_annotations: {summary: "braked reached its rate limit and paused itself."}
      - eval_time: 10m
        alertname: PgdueHandlerUnserved
        exp_alerts:
          - exp_labels: {job: pgdue, handler: orphan, severity: warning}
            exp_annotations: {summary: "No daemon runs orphan."}
      - eval_time: 10m
        alertname: PgdueHandlerLeftPaused
        exp_alerts:
          - exp_labels: {job: pgdue, handler: paused, severity: warning}
            exp_annotations: {summary: "paused is paused, with tasks due for over an hour."}

  - name: a broken schedule, until it is mended
    interval: 1m
    input_series:
      - series: 'pgdue_schedule_problems{job="pgdue", instance="a", handler="report"}'
        values: 1x4 stale
      - series: 'pgdue_schedule_problems{job="pgdue", instance="b", handler="report"}'
        values: 1x4 stale
    alert_rule_test:
      - eval_time: 3m
        alertname: PgdueScheduleProblem
        exp_alerts:
          - exp_labels: {job: pgdue, handler: report, severity: critical}
            exp_annotations: {summary: "A schedule of report makes no tasks; pgdue doctor says why."}
      - eval_time: 6m
        alertname: PgdueScheduleProblem
        exp_alerts: []

  - name: dead tasks, until they are replayed
    interval: 1m
    input_series:
      - series: 'pgdue_tasks{job="pgdue", instance="a", handler="notify", state="dead"}'
        values: 0 3x4 0x5
      - series: 'pgdue_tasks{job="pgdue", instance="b", handler="notify", state="dead"}'
        values: 0 3x4 0x5
    alert_rule_test:
      - eval_time: 0m
        alertname: PgdueDeadTasks
        exp_alerts: []
      - eval_time: 2m
        alertname: PgdueDeadTasks
        exp_alerts:
          - exp_labels: {job: pgdue, handler: notify, severity: warning}
            exp_annotations: {summary: "notify has 3 dead tasks."}
      - eval_time: 8m
        alertname: PgdueDeadTasks
        exp_alerts: []

  - name: most attempts fail
    interval: 1m
    input_series:
      - series: 'pgdue_attempts_failed_total{job="pgdue", instance="a", handler="down"}'
        values: 0+75x30
      - series: 'pgdue_attempts_failed_total{job="pgdue", instance="a", handler="flaky"}'
        values: 0+5x30
      - series: 'pgdue_run_seconds_count{job="pgdue", instance="a", handler="down"}'
        values: 0+100x30
      - series: 'pgdue_run_seconds_count{job="pgdue", instance="a", handler="flaky"}'
        values: 0+100x30
    alert_rule_test:
      - eval_time: 10m
        alertname: PgdueAttemptsFailing
        exp_alerts: []
      - eval_time: 20m
        alertname: PgdueAttemptsFailing
        exp_alerts:
          - exp_labels: {job: pgdue, handler: down, severity: warning}
            exp_annotations: {summary: "75% of the attempts of down fail."}

  - name: deliveries that never end, the very first included
    interval: 1m
    input_series:
      - series: 'pgdue_tasks{job="pgdue", instance="a", handler="busy", state="running"}'
        values: 8x20
      - series: 'pgdue_tasks{job="pgdue", instance="a", handler="stuck", state="running"}'
        values: 8x20
      - series: 'pgdue_tasks{job="pgdue", instance="a", handler="first", state="running"}'
        values: 8x20
      - series: 'pgdue_run_seconds_count{job="pgdue", instance="a", handler="busy"}'
        values: 0+50x20
      - series: 'pgdue_run_seconds_count{job="pgdue", instance="a", handler="stuck"}'
        values: 0+50x2 100x17
    alert_rule_test:
      - eval_time: 4m
        alertname: PgdueDeliveriesStuck
        exp_alerts: []
      - eval_time: 15m
        alertname: PgdueDeliveriesStuck
        exp_alerts:
          - exp_labels: {job: pgdue, handler: stuck, severity: critical}
            exp_annotations: {summary: "stuck has deliveries in flight, and none ends."}
          - exp_labels: {job: pgdue, handler: first, severity: critical}
            exp_annotations: {summary: "first has deliveries in flight, and none ends."}
