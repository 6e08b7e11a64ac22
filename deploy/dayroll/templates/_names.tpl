{{/* It starts with a letter, as a Service's must, and is short enough for the Job's name to fit in a label. */}}
{{- define "dayroll.name" -}}
  {{- $name := .Release.Name | replace "." "-" -}}
  {{- if not (hasPrefix "dayroll" $name) -}}
    {{- $name = print "dayroll-" $name -}}
  {{- end -}}
  {{- if gt (len $name) 45 -}}
    {{- $name = print (trunc 36 $name) "-" (sha256sum .Release.Name | trunc 8) -}}
  {{- end -}}
  {{- $name -}}
{{- end -}}

{{- define "dayroll.labels" -}}
app.kubernetes.io/name: dayroll
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end -}}

{{/* The replicas, and not the Job's pod. */}}
{{- define "dayroll.selector" -}}
{{ include "dayroll.labels" . }}
app.kubernetes.io/component: run
{{- end -}}

{{/* Takes the root and a name's suffix, and then any further labels. */}}
{{- define "dayroll.metadata" -}}
{{- $root := first . -}}
name: {{ include "dayroll.name" $root }}{{ index . 1 }}
namespace: {{ quote $root.Release.Namespace }}
{{- $labels := include "dayroll.labels" $root | fromYaml }}
{{- range slice . 2 }}
  {{- $labels = merge $labels (. | default dict) }}
{{- end }}
labels: {{ toJson $labels }}
{{- end -}}
