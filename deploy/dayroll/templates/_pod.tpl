{{/*
Users' text goes through toJson. It then cannot end a YAML value, and Helm, which deletes "<no value>" from what it
renders, does not see that in it.
*/}}

{{- define "dayroll.files" -}}
{{ merge (dict "dayroll.toml" .Values.config) (.Values.files | default dict) | toJson }}
{{- end -}}

{{/* Takes the root and a size. */}}
{{- define "dayroll.claim" -}}
accessModes: [ReadWriteOnce]
{{- with (first .).Values.storage.className }}
storageClassName: {{ toJson . }}
{{- end }}
resources:
  requests:
    storage: {{ last . | toJson }}
{{- end -}}

{{/* Takes the root, and "run" or "backfill". */}}
{{- define "dayroll.pod" -}}
{{- $command := last . -}}
{{- with first . -}}
{{- include "dayroll.check" . -}}
{{- $labels := set (include "dayroll.labels" . | fromYaml) "app.kubernetes.io/component" $command -}}
{{- $checksum := dict "checksum/config" (include "dayroll.files" . | sha256sum) -}}
metadata:
  labels: {{ merge $labels (.Values.pod.labels | default dict) | toJson }}
  annotations: {{ merge $checksum (.Values.pod.annotations | default dict) | toJson }}
spec:
  serviceAccountName: {{ .Values.serviceAccount.name | default (include "dayroll.name" .) | toJson }}
  {{- /* Service links would set variables, such as KAFKA_PORT, that a configuration may read as its own. */}}
  {{- $spec := dict "automountServiceAccountToken" false "enableServiceLinks" false }}
  {{- if eq $command "run" }}
    {{- $spread := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" }}
    {{- $_ := set $spread "labelSelector" (dict "matchLabels" (include "dayroll.selector" . | fromYaml)) }}
    {{- $_ := set $spec "topologySpreadConstraints" (list $spread) }}
  {{- else }}
    {{- $_ := set $spec "restartPolicy" "Never" }}
  {{- end }}
  {{- range $field, $value := mergeOverwrite $spec (.Values.pod.spec | default dict) }}
  {{ toJson $field }}: {{ toJson $value }}
  {{- end }}
  containers:
    - name: dayroll
      image: {{ required "image is required: build one from the Dockerfile" .Values.image | toJson }}
      # With the configuration and the state where dayroll looks by default, `kubectl exec` needs no flags.
      workingDir: /data
      {{- if eq $command "run" }}
      args: {{ concat (list "run" "--set=http.listen=0.0.0.0:9464") (.Values.args | default list) | toJson }}
      ports:
        - {name: http, containerPort: 9464}
      # No startup probe: /healthz answers before a restore begins.
      livenessProbe:
        httpGet: {path: /healthz, port: http}
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: http}
        timeoutSeconds: 5
        periodSeconds: 5
      {{- else }}
      args: {{ prepend (.Values.backfill.args | default list) "backfill" | toJson }}
      {{- end }}
      {{- with .Values.env }}
      env: {{ toJson . }}
      {{- end }}
      {{- with .Values.envFrom }}
      envFrom: {{ toJson . }}
      {{- end }}
      resources: {{ include "dayroll.resources" . }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: data, mountPath: /data}
        - {name: tmp, mountPath: /tmp}
        {{- range $name, $_ := include "dayroll.files" . | fromJson }}
        - {name: config, subPath: {{ toJson $name }}, mountPath: {{ print "/data/" $name | toJson }}, readOnly: true}
        {{- end }}
        {{- range .Values.volumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    - {name: config, configMap: {name: {{ include "dayroll.name" . }}}}
    # `get` and `rejects` fetch shards here.
    - {name: tmp, emptyDir: {}}
    {{- $size := and (eq $command "backfill") .Values.backfill.storageSize | default .Values.storage.size }}
    {{- if not .Values.storage.claim }}
    - {name: data, emptyDir: {sizeLimit: {{ toJson $size }}}}
    {{- else if eq $command "backfill" }}
    - name: data
      ephemeral:
        volumeClaimTemplate:
          spec: {{- include "dayroll.claim" (list . $size) | nindent 12 }}
    {{- end }}
    {{- range .Values.volumes }}
    - {{ toJson . }}
    {{- end }}
{{- end -}}
{{- end -}}
