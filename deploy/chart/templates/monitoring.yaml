{{- define "belay.monitoring.metadata" -}}
{{ include "belay.metadata" . }}
  {{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "belay.monitoring.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "belay.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "belay.monitoring.metadata" . | nindent 2 }}
spec:
  {{- $own := "https://belay.dev/docs/runbooks.md" }}
  {{- .Files.Get "monitoring/alerts.yaml" | replace $own (.Values.monitoring.runbookURL | default $own) | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "belay.monitoring.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  {{- range $path, $bytes := .Files.Glob "monitoring/*.json" }}
  belay-{{ base $path }}: {{ toString $bytes | quote }}
  {{- end }}
{{- end }}
