{{- if .Values.workers.enabled }}
{{- $args := list "worker" "--name=$(POD_NAME)" (printf "--lease-seconds=%d" (int .Values.workers.leaseSeconds)) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "dm.metadata" (list . "worker") | nindent 2 }}
spec:
  replicas: {{ .Values.workers.replicas }}
  # New workers register before old ones stop, so a subtask always has somewhere to go.
  minReadySeconds: 5
  strategy:
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "dm.selector" (list . "worker") | nindent 6 }}
  template:
    {{- include "dm.programPod" (list . "worker" .Values.workers $args) | nindent 4 }}
{{- end }}
