{{- $name := include "watchdog.name" . }}
{{- $daemon := list . "daemon" }}
{{- $secrets := .Values.secrets }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "watchdog.labels" $daemon | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # A daemon stops only once its replacement can take over.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "watchdog.selector" $daemon | nindent 6 }}
  template:
    metadata:
      labels: {{- include "watchdog.labels" $daemon | nindent 8 }}
      annotations: {{ merge (dict "checksum/settings" (sha256sum .Values.settings)) .Values.podAnnotations | toJson }}
    spec:
      {{- include "watchdog.podDefaults" . | nindent 6 }}
      containers:
        - name: daemon
          image: "{{ required "Set image.repository to where you pushed the image of deploy/Dockerfile." .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            {{- if .Values.notify.enabled }}
            - --notify
            {{- end }}
            {{- if .Values.observe }}
            - --observe
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: SESSION_WATCHDOG_CONFIG, value: /etc/session-watchdog/config.toml}
            {{- if .Values.redis.bundled }}
            {{- include "watchdog.fromSecret" (list "REDIS_PASSWORD" $secrets.redisPassword) | nindent 12 }}
            - name: SESSION_WATCHDOG_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@{{ $name }}-redis:6379
            {{- else }}
            {{- include "watchdog.fromSecret" (list "SESSION_WATCHDOG_REDIS_URL" $secrets.redisUrl) | nindent 12 }}
            {{- end }}
            {{- if .Values.mqtt.enabled }}
            {{- include "watchdog.fromSecret" (list "SESSION_WATCHDOG_MQTT_URL" $secrets.mqttUrl) | nindent 12 }}
            {{- else }}
            - {name: SESSION_WATCHDOG_MQTT_URL, value: none}
            {{- end }}
            {{- include "watchdog.fromSecret" (list "SESSION_WATCHDOG_HTTP_TOKEN" $secrets.httpToken) | nindent 12 }}
            {{- include "watchdog.fromSecret" (list "SESSION_WATCHDOG_HTTP_READ_TOKEN" (merge (dict "optional" true) $secrets.httpReadToken)) | nindent 12 }}
            {{- if .Values.notify.enabled }}
            {{- include "watchdog.fromSecret" (list "SESSION_WATCHDOG_NOTIFY_URLS" $secrets.notifyUrls) | nindent 12 }}
            - name: SESSION_WATCHDOG_DASHBOARD_URL
              value: {{ quote .Values.notify.dashboardUrl }}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 7379}
          # Only readiness depends on Redis, since no restart cures an outage of it.
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          {{- include "watchdog.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/session-watchdog, readOnly: true}
            - {name: state, mountPath: /var/lib/session-watchdog}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: settings
          configMap: {name: {{ $name }}}
        # Snapshot files. The dashboard and `show` read the copies in Redis.
        - name: state
          emptyDir: {}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "watchdog.selector" $daemon | nindent 14 }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "watchdog.labels" $daemon | nindent 4 }}
data:
  config.toml: {{ toJson .Values.settings }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "watchdog.labels" $daemon | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "watchdog.selector" $daemon | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "watchdog.labels" $daemon | nindent 4 }}
spec:
  maxUnavailable: 1
  # While Redis is away no daemon is ready, and that must not block the drain of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "watchdog.selector" $daemon | nindent 6 }}
{{- end }}
