{{- if .Values.podDisruptionBudgets.enabled }}
{{- $components := include "dm.programs" . | splitList " " }}
{{- if include "dm.ownEtcd" . }}{{ $components = append $components "etcd" }}{{ end }}
{{- range $components }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "dm.metadata" (list $ .) | nindent 2 }}
spec:
  # Rather than minAvailable, under which a single replica would block every drain.
  maxUnavailable: 1
  {{- if ne . "etcd" }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels:
      {{- include "dm.selector" (list $ .) | nindent 6 }}
{{- end }}
{{- end }}
