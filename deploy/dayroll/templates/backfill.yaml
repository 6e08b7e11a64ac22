{{- if .Values.backfill.enabled }}
{{- $pod := include "dayroll.pod" (list . "backfill") }}
{{- /* A Job cannot be changed, so another pod makes another Job. An upgrade that leaves it alike does not run it again. */ -}}
apiVersion: batch/v1
kind: Job
metadata: {{- include "dayroll.metadata" (list . (print "-backfill-" (sha256sum $pod | trunc 8))) | nindent 2 }}
spec:
  # dayroll waits out outages itself, and each new attempt would unseat the owner. Only an evicted pod is replaced.
  backoffLimit: 0
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
  template: {{- $pod | nindent 4 }}
{{- end }}
