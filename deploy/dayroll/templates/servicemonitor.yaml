{{- if .Values.monitoring.serviceMonitor -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "dayroll.metadata" (list . "" .Values.monitoring.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "dayroll.labels" . | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: 30s}
{{- end }}
