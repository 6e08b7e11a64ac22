{{/* Refuses what cannot work, so that it shows before any pod is replaced. */}}
{{- define "dayroll.check" -}}
  {{- $config := required "config is required: --set-file config=dayroll.toml" .Values.config | fromToml -}}
  {{- with $config.Error -}}
    {{- fail (print "config is not TOML: " .) -}}
  {{- end -}}

  {{- $dir := dig "state" "dir" "state" $config -}}
  {{- if or (isAbs $dir) (hasPrefix ".." (clean $dir)) (contains "${" $dir) -}}
    {{- fail "state.dir must lie in the pod's volume: leave it out of config" -}}
  {{- end -}}

  {{/* Why a pod's own volume is no place for what has to last. */}}
  {{- $why := "" -}}
  {{- if gt (int .Values.replicas) 1 -}}
    {{- $why = "more than one replica" -}}
  {{- else if .Values.backfill.enabled -}}
    {{- $why = "the backfill Job" -}}
  {{- else if not .Values.storage.claim -}}
    {{- $why = "storage.claim=false" -}}
  {{- end -}}
  {{- $checkpoints := dig "state" "checkpoints" "" $config -}}
  {{- if and $why (not $checkpoints) -}}
    {{- fail (print $why " needs state.checkpoints in config") -}}
  {{- end -}}

  {{- $places := dict "state.checkpoints" $checkpoints -}}
  {{- range $name, $sink := $config.sinks -}}
    {{- $_ := set $places (print "sinks." $name) $sink -}}
  {{- end -}}
  {{- range $key, $place := $places -}}
    {{- $path := $place -}}
    {{- if kindIs "map" $place -}}
      {{- $path = $place.path -}}
    {{- end -}}
    {{- if and $path (not (contains "://" $path)) (not (contains "${" $path)) -}}
      {{- $folder := print (ternary $path (print "/data/" $path) (isAbs $path) | clean) "/" -}}
      {{- $isMounted := false -}}
      {{- range $.Values.volumeMounts -}}
        {{- $isMounted = or $isMounted (hasPrefix (print (clean .mountPath) "/") $folder) -}}
      {{- end -}}
      {{- if $isMounted -}}
      {{- else if not (hasPrefix "/data/" $folder) -}}
        {{- fail (printf "%s is at %s, which is in none of volumeMounts" $key $path) -}}
      {{- else if $why -}}
        {{- fail (printf "%s is in the pod's own volume, and %s needs a URL or one of volumeMounts" $key $why) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
