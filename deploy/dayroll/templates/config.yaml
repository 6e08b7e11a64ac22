apiVersion: v1
kind: ConfigMap
metadata: {{- include "dayroll.metadata" (list . "") | nindent 2 }}
data: {{ include "dayroll.files" . }}
