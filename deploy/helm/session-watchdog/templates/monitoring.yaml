{{- $name := include "watchdog.name" . }}
{{- $daemon := list . "daemon" }}
{{- $labels := include "watchdog.labels" $daemon | fromYaml }}
{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{ merge (dict) .Values.monitoring.labels $labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "watchdog.selector" $daemon | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ quote .Values.monitoring.interval }}
      # The rules need the watchdog's own `namespace` label, which Kubernetes' would replace.
      honorLabels: true
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ merge (dict) .Values.monitoring.labels $labels | toJson }}
spec: {{- include "watchdog.file" (list . "rules.yml") | nindent 2 }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-grafana
  labels: {{ merge (dict) .Values.grafanaDashboard.labels $labels | toJson }}
data:
  session-watchdog.json: {{ include "watchdog.file" (list . "grafana-dashboard.json") | toJson }}
{{- end }}
