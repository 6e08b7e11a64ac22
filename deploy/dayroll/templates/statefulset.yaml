apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "dayroll.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  serviceName: {{ include "dayroll.name" . }}
  # No replica needs another to start, and one that is not ready must not keep the rest from starting.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "dayroll.selector" . | nindent 6 }}
  template: {{- include "dayroll.pod" (list . "run") | nindent 4 }}
  {{- if .Values.storage.claim }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec: {{- include "dayroll.claim" (list . .Values.storage.size) | nindent 8 }}
  {{- end }}
