{{- /* They belong with the CRDs, so a cluster has one set. */}}
{{- if and .Values.crds.install .Values.rbac.aggregate }}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dm-operator.dev:{{ $role }}
  labels:
    {{- include "dm.labels" (list $ "") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [dm-operator.dev]
    resources: [dmtasks, dmsources, dmqueries, dmcutovers]
    verbs: [{{ $verbs }}]
{{- end }}
{{- end }}
