# Build the image from the Dockerfile, push it to your registry, and name it below. Then:
#   kubectl create secret generic pgdue --from-literal=DATABASE_URL=postgres://…
#   kubectl apply -f pgdue.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pgdue
  labels: {app.kubernetes.io/name: pgdue}
spec:
  # There is no replicas here: it would undo the autoscaler's choice at each apply.
  selector:
    matchLabels: {app.kubernetes.io/name: pgdue}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pgdue}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      # Longer than PGDUE_SHUTDOWN_TIMEOUT, so that deliveries end and are recorded.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      # The Service would otherwise add variables that start with PGDUE_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: pgdue}
      containers:
        - name: pgdue
          image: registry.example.com/pgdue:your-tag
          args: [run]
          envFrom:
            # DATABASE_URL, and any PGDUE_ADMIN_TOKEN, PGDUE_SMTP_URL and PGDUE_SECRET_*.
            - secretRef: {name: pgdue}
          env:
            - {name: PGDUE_MAX_CONNS, value: "8"}
            - {name: PGDUE_SHUTDOWN_TIMEOUT, value: 25s}
            - {name: GOMEMLIMIT, value: 400MiB}
          ports:
            - {name: http, containerPort: 8080}
          # Liveness does not depend on the database: a restart would not bring that back.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: pgdue
  labels: {app.kubernetes.io/name: pgdue}
spec:
  selector: {app.kubernetes.io/name: pgdue}
  # A daemon that has lost its database is the one whose metrics and dashboard say so.
  publishNotReadyAddresses: true
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pgdue
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: pgdue}
---
# Until a metrics adapter serves pgdue_runnable_lag_seconds (../prometheus/adapter.yml), this keeps two daemons.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: pgdue
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: pgdue}
  minReplicas: 2
  # Each daemon takes up to PGDUE_MAX_CONNS connections.
  maxReplicas: 6
  metrics:
    - type: External
      external:
        metric: {name: pgdue_runnable_lag_seconds}
        target: {type: Value, value: "30"}
  behavior:
    # Lag falls only some time after a daemon is added, so add them one by one.
    scaleUp:
      policies: [{type: Pods, value: 1, periodSeconds: 60}]
    scaleDown:
      stabilizationWindowSeconds: 600
