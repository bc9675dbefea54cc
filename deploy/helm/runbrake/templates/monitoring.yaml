{{- $labels := merge (include "runbrake.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
{{- $monitors := dict "sidecars" (list (dict "runbrake/inject" "true") (include "runbrake.namespaces" . | fromJsonArray)) }}
{{- if include "runbrake.hasConsole" . }}
{{- $console := set (include "runbrake.labels" . | fromYaml) "app.kubernetes.io/component" "console" }}
{{- $_ := set $monitors "console" (list $console (list .Release.Namespace)) }}
{{- end }}
{{- range $name, $pods := $monitors }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: runbrake-{{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{ first $pods | toJson }}
  namespaceSelector:
    matchNames: {{ last $pods | toJson }}
  podMetricsEndpoints:
    - port: runbrake-admin
      relabelings:
        - {action: replace, targetLabel: job, replacement: runbrake}
{{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: runbrake
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "files/alerts.yaml" | required "the chart has no files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: runbrake-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (dict) $labels (dict "grafana_dashboard" "1") | toJson }}
data:
  runbrake.json: {{ .Files.Get "files/grafana.json" | required "the chart has no files/grafana.json" | toJson }}
{{- end }}
