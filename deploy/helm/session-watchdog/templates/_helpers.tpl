{{/* Short enough for the suffixes that the bundled Redis and its pods add. */}}
{{- define "watchdog.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- if gt (len $name) 46 -}}
{{- $name = printf "%s-%s" (trunc 37 $name | trimSuffix "-") (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* Takes the root and a component, in a list. */}}
{{- define "watchdog.selector" -}}
app.kubernetes.io/name: {{ (first .).Chart.Name }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "watchdog.labels" -}}
{{ include "watchdog.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* Takes a variable's name and an entry of `secrets`, in a list. */}}
{{- define "watchdog.fromSecret" -}}
- name: {{ first . }}
  valueFrom:
    secretKeyRef: {{ toJson (last .) }}
{{- end -}}

{{- define "watchdog.podDefaults" -}}
automountServiceAccountToken: false
# A Service named session-watchdog would add variables that look like settings.
enableServiceLinks: false
securityContext: {{ toJson .Values.podSecurityContext }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
{{- end -}}

{{- define "watchdog.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* Takes the root and a name in files/, which holds links so that no copy can drift. */}}
{{- define "watchdog.file" -}}
{{- $text := (first .).Files.Get (printf "files/%s" (last .)) -}}
{{- if not (contains "session_watchdog_" $text) -}}
{{- fail (printf "files/%s should be a link to the real file. Use a clone with symbolic links, or the output of `helm package`." (last .)) -}}
{{- end -}}
{{- $text -}}
{{- end -}}
