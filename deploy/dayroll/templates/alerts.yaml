{{- if .Values.monitoring.alerts }}
{{- $group := (.Files.Get "alerts.yaml" | fromYaml).groups | first }}

{{- /* The operator names a job after its Service. */}}
{{- $release := printf "namespace=%q, job=%q" .Release.Namespace (include "dayroll.name" .) }}
{{- $cumulative := list }}
{{- range $name, $model := (fromToml .Values.config).models }}
  {{- if eq (toString $model.kind) "cumulative" }}
    {{- $cumulative = regexQuoteMeta $name | append $cumulative }}
  {{- end }}
{{- end }}
{{- $models := join "|" $cumulative | printf "model=~%q" }}

{{- $rules := list }}
{{- $unknown := .Values.monitoring.skipAlerts | default list }}
{{- range $group.rules }}
  {{- if has .alert $unknown }}
    {{- $unknown = without $unknown .alert }}
  {{- else }}
    {{- $rules = .expr | replace `job="dayroll"` $release | replace `model=~".+"` $models | set . "expr" | append $rules }}
  {{- end }}
{{- end }}
{{- with $unknown }}
  {{- fail (print "monitoring.skipAlerts: there is no alert named " (first .)) }}
{{- end -}}

apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "dayroll.metadata" (list . "" .Values.monitoring.labels) | nindent 2 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- range $rules }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
