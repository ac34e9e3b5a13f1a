# For prometheus-adapter's configuration: serves the worst lag of any runnable handler to the autoscaler.
# It reads the recording rule in rules.yml.
externalRules:
  - seriesQuery: pgdue:runnable_lag_seconds
    resources: {namespaced: false}
    name: {as: pgdue_runnable_lag_seconds}
    metricsQuery: max(pgdue:runnable_lag_seconds)
