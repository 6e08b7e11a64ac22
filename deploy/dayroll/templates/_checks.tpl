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

{{/* The bytes in a size as dayroll or Kubernetes writes it, or 0 for anything else, such as a ${VARIABLE}. */}}
{{- define "dayroll.bytes" -}}
  {{- $text := toString . | lower | nospace -}}
  {{- $number := regexFind "^[0-9.]+(e\\+?[0-9]+)?" $text -}}
  {{- $units := dict "" 1 "k" 1e3 "m" 1e6 "g" 1e9 "t" 1e12 "ki" 0x400 "mi" 0x100000 "gi" 0x40000000 "ti" 0x10000000000 -}}
  {{- trimPrefix $number $text | trimSuffix "b" | get $units | mulf $number | int64 -}}
{{- end -}}

{{/* `resources`, with a memory limit that fits state.memory. */}}
{{- define "dayroll.resources" -}}
  {{- $resources := merge (deepCopy (.Values.resources | default dict)) (dict "limits" dict) -}}
  {{- $memory := fromToml .Values.config | dig "state" "memory" "" -}}
  {{- $budget := include "dayroll.bytes" $memory | int64 -}}
  {{- with $resources.limits.memory -}}
    {{- if lt (include "dayroll.bytes" . | mul 4) (mul $budget 5) -}}
      {{- fail (printf "resources.limits.memory (%v) must be at least 1.25 times state.memory (%v)" . $memory) -}}
    {{- end -}}
  {{- else -}}
    {{- if and $memory (not $budget) -}}
      {{- fail (printf "set resources.limits.memory, since the chart cannot tell the size of state.memory (%v)" $memory) -}}
    {{- end -}}
    {{- $_ := set $resources.limits "memory" (printf "%dMi" (max 1024 (div (mul $budget 2) 0x100000))) -}}
  {{- end -}}
  {{- toJson $resources -}}
{{- end -}}
