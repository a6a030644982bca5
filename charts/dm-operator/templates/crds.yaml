{{- /* Templates, because Helm never upgrades a chart's crds/ directory. */}}
{{- if .Values.crds.install }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false" }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
---
{{ merge ($.Files.Get $path | fromYaml) (dict "metadata" (dict "annotations" $keep)) | toYaml }}
{{- else }}
{{- fail "files/crds is empty: this copy of the chart has lost its link to the repository's crds/. Install from the output of `helm package`." }}
{{- end }}
{{- end }}
