apiVersion: v1
kind: Service
metadata: {{- include "dayroll.metadata" (list . "") | nindent 2 }}
spec:
  clusterIP: None
  # The metrics of a pod that is not ready say why.
  publishNotReadyAddresses: true
  selector: {{- include "dayroll.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 9464, targetPort: http}
