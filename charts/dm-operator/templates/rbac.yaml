{{- define "dm.rules.worker" -}}
# By name only: neither process can list or watch Secrets.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
- apiGroups: [dm-operator.dev]
  resources: [dmtasks]
  verbs: [get]
{{- end }}

{{- define "dm.rules.operator" -}}
{{ include "dm.rules.worker" . }}
- apiGroups: [dm-operator.dev]
  resources: [dmtasks, dmsources, dmqueries, dmcutovers]
  verbs: [list, watch]
# A task or a cutover itself is patched only for its finalizer, and for questions.
- apiGroups: [dm-operator.dev]
  resources: [dmtasks, dmcutovers, dmtasks/status, dmsources/status, dmqueries/status, dmcutovers/status]
  verbs: [patch]
# The ExternalName Service that a cutover names.
- apiGroups: [""]
  resources: [services]
  verbs: [get, create, patch]
# Those that kubectl dm has left behind.
- apiGroups: [dm-operator.dev]
  resources: [dmqueries]
  verbs: [delete]
# Elects who drives a namespace's TiDB DM tasks. RBAC cannot limit a create by name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [dm-operator-tidb-dm]
  verbs: [get, update]
{{- end }}

{{- range $component := include "dm.programs" . | splitList " " }}
{{- $this := list $ $component }}
{{- $account := include "dm.componentName" $this }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "dm.metadata" $this | nindent 2 }}
{{- range $namespace := $.Values.namespaces | default (list "") }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $metadata := dict "name" (printf "%s:%s" $.Release.Namespace $account) "labels" (include "dm.labels" $this | fromYaml) }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- include (printf "dm.rules.%s" $component) $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
