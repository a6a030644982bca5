{{- define "dm.peer" -}}
podSelector:
  matchLabels:
    {{- include "dm.selector" . | nindent 4 }}
{{- end }}

{{- define "dm.toDNS" -}}
ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
{{- end }}

{{- if .Values.networkPolicies.enabled }}
{{- $policies := .Values.networkPolicies }}
{{- $etcd := include "dm.peer" (list . "etcd") | fromYaml | toJson }}
{{- range $component := include "dm.programs" . | splitList " " }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "dm.metadata" (list $ $component) | nindent 2 }}
spec:
  {{- include "dm.peer" (list $ $component) | nindent 2 }}
  policyTypes: [Ingress{{ if $policies.egress }}, Egress{{ end }}]
  {{- with $policies.metricsFrom }}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: 8080, protocol: TCP}]
  {{- end }}
  {{- with $policies.egress }}
  egress:
    - {{ include "dm.toDNS" . }}
    {{- if include "dm.ownEtcd" $ }}
    - to: [{{ $etcd }}]
      ports: [{port: 2379, protocol: TCP}]
    {{- end }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if include "dm.ownEtcd" . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "dm.metadata" (list . "etcd") | nindent 2 }}
spec:
  {{- include "dm.peer" (list . "etcd") | nindent 2 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - {{ include "dm.peer" (list . "operator") | fromYaml | toJson }}
        - {{ include "dm.peer" (list . "worker") | fromYaml | toJson }}
      ports: [{port: 2379, protocol: TCP}]
    - from: [{{ $etcd }}]
      ports: [{port: 2380, protocol: TCP}]
    {{- with $policies.metricsFrom }}
    - from: {{ toJson . }}
      ports: [{port: 2381, protocol: TCP}]
    {{- end }}
  egress:
    - {{ include "dm.toDNS" . }}
    - to: [{{ $etcd }}]
      ports: [{port: 2380, protocol: TCP}]
{{- end }}
{{- end }}
