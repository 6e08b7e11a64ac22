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
