{{/* Short enough for the labels that a StatefulSet derives from it. */}}
{{- define "dm.name" -}}
{{- $name := ternary .Release.Name (printf "%s-dm-operator" .Release.Name) (contains "dm-operator" .Release.Name) -}}
{{- if gt (len $name) 45 -}}
{{- $name = printf "%s-%s" (trunc 36 $name | trimSuffix "-") (sha256sum .Release.Name | trunc 8) -}}
{{- end -}}
{{- replace "." "-" $name -}}
{{- end }}

{{/* From here on, a template that names a component takes (list $ "component"). */}}
{{- define "dm.componentName" -}}
{{- $component := index . 1 -}}
{{- include "dm.name" (first .) }}{{ if ne $component "operator" }}-{{ $component }}{{ end -}}
{{- end }}

{{- define "dm.selector" -}}
app.kubernetes.io/name: dm-operator
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with index . 1 }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{- define "dm.labels" -}}
{{- $root := first . -}}
{{ include "dm.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{- define "dm.metadata" -}}
name: {{ include "dm.componentName" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "dm.labels" . | nindent 2 }}
{{- end }}

{{- define "dm.image" -}}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ .tag }}{{ end -}}
{{- end }}

{{/* The components that run dm-operator itself, separated by spaces. */}}
{{- define "dm.programs" -}}
operator{{ if .Values.workers.enabled }} worker{{ end }}
{{- end }}

{{/* Empty unless the chart runs etcd. */}}
{{- define "dm.ownEtcd" -}}
{{- if and .Values.workers.enabled (not .Values.externalEtcd.urls) }}true{{ end -}}
{{- end }}

{{/* Takes (list $ ordinal). */}}
{{- define "dm.etcdHost" -}}
{{- $root := first . -}}
{{- $name := include "dm.componentName" (list $root "etcd") -}}
{{ $name }}-{{ index . 1 }}.{{ $name }}.{{ $root.Release.Namespace }}.svc.{{ $root.Values.clusterDomain }}
{{- end }}

{{- define "dm.etcdSecret" -}}
{{- .Values.etcd.tlsSecretName | default (include "dm.componentName" (list . "etcd")) -}}
{{- end }}

{{/* How the operator and the workers reach etcd, in the shape of externalEtcd. */}}
{{- define "dm.etcdAccess" -}}
{{- with .Values.externalEtcd -}}
{{- if and (not .urls) (or .caSecretName .clientSecretName .user) -}}
{{- fail "externalEtcd has credentials but no externalEtcd.urls. Give the URLs, or remove the rest." -}}
{{- end -}}
{{- end -}}
{{- if include "dm.ownEtcd" . -}}
urls:
  {{- range until (int .Values.etcd.members) }}
  - https://{{ include "dm.etcdHost" (list $ .) }}:2379
  {{- end }}
caSecretName: {{ include "dm.etcdSecret" . | quote }}
clientSecretName: {{ include "dm.etcdSecret" . | quote }}
{{- else if .Values.workers.enabled -}}
{{- toYaml .Values.externalEtcd }}
{{- end }}
{{- end }}

{{/* What every pod template has. Takes (list $ "component" itsValues); more of spec may follow. */}}
{{- define "dm.pod" -}}
{{- $root := first . -}}
{{- $values := index . 2 -}}
metadata:
  labels:
    {{- merge (include "dm.labels" . | fromYaml) $values.podLabels | toYaml | nindent 4 }}
  {{- with $values.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  # A Service named etcd would otherwise set ETCD_* variables, which etcd reads as flags.
  enableServiceLinks: false
  securityContext:
    {{- toYaml $root.Values.podSecurityContext | nindent 4 }}
  {{- with $root.Values.imagePullSecrets }}
  imagePullSecrets:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- range $key := list "nodeSelector" "tolerations" "priorityClassName" "affinity" }}
  {{- if get $values $key }}
  {{- pick $values $key | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- if not $values.affinity }}
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels:
                {{- include "dm.selector" . | nindent 16 }}
  {{- end }}
{{- end }}

{{- define "dm.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
