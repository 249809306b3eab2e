{{- if .Values.redis.bundled }}
{{- $name := printf "%s-redis" (include "watchdog.name" .) }}
{{- $redis := list . "redis" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "watchdog.labels" $redis | nindent 4 }}
spec:
  serviceName: {{ $name }}
  selector:
    matchLabels: {{- include "watchdog.selector" $redis | nindent 6 }}
  template:
    metadata:
      # Without the version, so that an upgrade of the daemon does not restart Redis.
      labels: {{- include "watchdog.selector" $redis | nindent 8 }}
    spec:
      {{- include "watchdog.podDefaults" . | nindent 6 }}
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          command: [redis-server]
          args: [--appendonly, "yes", --dir, /data, --maxmemory, {{ quote .Values.redis.maxmemory }}, --requirepass, $(REDISCLI_AUTH)]
          env:
            {{- include "watchdog.fromSecret" (list "REDISCLI_AUTH" .Values.secrets.redisPassword) | nindent 12 }}
          ports:
            - {name: redis, containerPort: 6379}
          # Redis listens while it loads its data, and answers PING only afterwards.
          livenessProbe:
            tcpSocket: {port: redis}
          readinessProbe:
            exec:
              command: [redis-cli, -e, ping]
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.redis.resources }}
          {{- include "watchdog.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
      {{- if not .Values.redis.persistence.enabled }}
      volumes:
        - name: data
          emptyDir: {}
      {{- else }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.redis.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.redis.persistence.size }}}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "watchdog.labels" $redis | nindent 4 }}
spec:
  selector: {{- include "watchdog.selector" $redis | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- end }}
