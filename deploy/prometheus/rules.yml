# Every daemon reports the same counts, since they come from the database: take max, never sum.
# Give each installation of pgdue a job of its own. docs/production.md says what to do for each alert.
groups:
  - name: pgdue
    rules:
      # The lag that more daemons could take away. The autoscaler follows it too.
      - record: pgdue:runnable_lag_seconds
        expr: |
          max by (job, handler) (pgdue_lag_seconds)
          unless on (job, handler) (pgdue_handler_paused or pgdue_handler_unserved or pgdue_handler_problem == 1)

      - alert: PgdueNoDaemon
        expr: absent(pgdue_build_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No pgdue daemon answers, so no task runs.

      - alert: PgdueDatabaseUnreachable
        expr: max by (job) (pgdue_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No pgdue daemon can read its database.

      - alert: PgdueLag
        expr: pgdue:runnable_lag_seconds > 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.handler }} is {{ $value | humanizeDuration }} behind."

      - alert: PgdueHandlerProblem
        expr: max by (job, handler) (pgdue_handler_problem) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.handler }} has a problem; pgdue doctor says what."

      - alert: PgdueScheduleProblem
        expr: max by (job, handler) (pgdue_schedule_problems)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A schedule of {{ $labels.handler }} makes no tasks; pgdue doctor says why."

      - alert: PgdueHandlerBraked
        expr: max by (job, handler) (pgdue_handler_braked)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.handler }} reached its rate limit and paused itself."

      - alert: PgdueHandlerUnserved
        expr: |
          max by (job, handler) (pgdue_handler_unserved)
          unless on (job, handler) (pgdue_handler_paused or pgdue_handler_problem == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No daemon runs {{ $labels.handler }}."

      - alert: PgdueHandlerLeftPaused
        expr: |
          max by (job, handler) (pgdue_lag_seconds) > 3600
          and on (job, handler) (pgdue_handler_paused unless pgdue_handler_braked)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.handler }} is paused, with tasks due for over an hour."

      - alert: PgdueDeadTasks
        expr: max by (job, handler) (pgdue_tasks{state="dead"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.handler }} has {{ $value }} dead tasks."

      # A failed task waits for its retry and adds no lag, so a broken endpoint shows here first.
      - alert: PgdueAttemptsFailing
        expr: |
          sum by (job, handler) (rate(pgdue_attempts_failed_total[10m]))
          / sum by (job, handler) (rate(pgdue_run_seconds_count[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the attempts of {{ $labels.handler }} fail."

      - alert: PgdueDeliveriesStuck
        expr: |
          max by (job, handler) (pgdue_tasks{state="running"}) > 0
          unless sum by (job, handler) (rate(pgdue_run_seconds_count[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.handler }} has deliveries in flight, and none ends."
