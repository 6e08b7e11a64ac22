apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "dayroll.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  # No pod may be ready while the brokers are down, and that must not block the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "dayroll.selector" . | nindent 6 }}
