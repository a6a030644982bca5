{{- $name := include "dm.name" . }}
{{- $labels := include "dm.labels" (list . "") | fromYaml }}
{{- $monitoring := .Values.monitoring }}

{{- if $monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (dict) $labels $monitoring.podMonitor.labels | toJson }}
spec:
  selector:
    matchLabels:
      {{- include "dm.selector" (list . "") | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $monitoring.podMonitor.interval }}
      # `namespace` is the task's, not the pod's.
      honorLabels: true
    - port: health  # etcd's
      interval: {{ $monitoring.podMonitor.interval }}
{{- end }}

{{- if $monitoring.rules.enabled }}
{{- $rules := $monitoring.rules }}
{{- $job := $rules.job | default (printf "%s/%s" .Release.Namespace $name) }}
{{- $names := list }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (dict) $labels $rules.labels | toJson }}
spec:
  groups:
    - name: dm-operator
      rules:
        {{- range $rule := .Files.Get "files/alerts.yaml" | fromYamlArray }}
        {{- $names = append $names $rule.alert }}
        {{- $_ := set $rule "expr" ($rule.expr | replace "$job" (quote $job) | replace "$lagSeconds" (int $rules.lagSeconds | toString)) }}
        {{- with $rules.runbookURL }}
        {{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}
        {{- end }}
        {{- if not (has $rule.alert $rules.disabled) }}
        {{- list $rule | toYaml | nindent 8 }}
        {{- end }}
        {{- end }}
{{- range $rules.disabled }}
{{- if not (has . $names) }}
{{- fail (printf "monitoring.rules.disabled names %s, which is none of %s." . (join ", " $names)) }}
{{- end }}
{{- end }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (dict) $labels $monitoring.dashboard.labels | toJson }}
data:
  dm-operator.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
