image:
  # Required: where you pushed the image of deploy/Dockerfile.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads, and the others stand by.
replicas: 2

# The chart creates no Secret and takes no secret as a value. Each entry names a key of yours.
secrets:
  httpToken: {name: session-watchdog, key: http-token}
  # Used if the key exists.
  httpReadToken: {name: session-watchdog, key: http-read-token}
  # For the bundled Redis. It goes into a URL, so keep to letters and digits.
  redisPassword: {name: session-watchdog, key: redis-password}
  # With redis.bundled=false: the whole URL of your Redis, Sentinel or Cluster.
  redisUrl: {name: session-watchdog, key: redis-url}
  # With mqtt.enabled.
  mqttUrl: {name: session-watchdog, key: mqtt-url}
  # With notify.enabled: Apprise URLs, one on each line.
  notifyUrls: {name: session-watchdog, key: notify-urls}

notify:
  enabled: false
  # The dashboard's address as people reach it, for links in messages.
  dashboardUrl: ""

mqtt:
  enabled: false

# Alert and take snapshots, but never abort.
observe: false

# The text of the settings file, for namespaces and the policy. A change replaces the pods.
settings: ""

redis:
  # One server with no replica. While it restarts, agents run on unwatched.
  bundled: true
  image: redis:7.4
  # Keep it well under the memory limit, since Redis forks to rewrite its log.
  maxmemory: 384mb
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 768Mi}
  persistence:
    enabled: true
    size: 2Gi
    # The cluster's default if empty.
    storageClass: ""

service:
  type: ClusterIP
  port: 7379

# A ServiceMonitor and the alert rules. Both need the Prometheus Operator.
monitoring:
  enabled: false
  interval: 15s
  # What your Prometheus selects them by, such as {release: kube-prometheus-stack}.
  labels: {}

# A ConfigMap with the dashboard, for Grafana's sidecar to load.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# No CPU limit: a daemon that is throttled finds hangs late, and may lose the lead.
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}

# On OpenShift, set runAsUser, runAsGroup and fsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}

# These apply to the daemon's pods. Mount the files of a TLS URL with the two for volumes.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
