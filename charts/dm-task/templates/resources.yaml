{{- if not (or .Values.sources .Values.tasks) }}
{{- /* An upgrade that forgot its values file would otherwise delete every task. */}}
{{- fail "there are no sources and no tasks. Pass your values with -f, or use helm uninstall to delete them all." }}
{{- end }}
{{- $labels := dict "app.kubernetes.io/instance" .Release.Name "app.kubernetes.io/managed-by" .Release.Service }}
{{- range $kind, $specs := dict "DMSource" .Values.sources "DMTask" .Values.tasks "DMCutover" .Values.cutovers }}
{{- range $name, $spec := $specs }}
{{- if $spec }}
---
apiVersion: dm-operator.dev/v1alpha1
kind: {{ $kind }}
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- merge $labels $.Values.labels | toYaml | nindent 4 }}
  {{- with $.Values.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
