{{- $args := list "run" }}
{{- range .Values.namespaces }}
{{- $args = append $args (printf "--namespace=%s" .) }}
{{- end }}
{{- range .Values.tidbDM.allowedURLs }}
{{- $args = append $args (printf "--allow-dm-url=%s" .) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "dm.metadata" (list . "operator") | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "dm.selector" (list . "operator") | nindent 6 }}
  template:
    {{- include "dm.programPod" (list . "operator" .Values.operator $args) | nindent 4 }}
