{{- if .Values.monitoring.dashboard -}}
{{- $labels := dict "grafana_dashboard" "1" -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "dayroll.metadata" (list . "-dashboard" .Values.monitoring.labels $labels) | nindent 2 }}
data:
  dayroll.json: {{ .Files.Get "dashboard.json" | toJson }}
{{- end }}
