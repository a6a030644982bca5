{{- /* One certificate serves members and clients, since either may read and write every key.
The authority's key is thrown away, so nobody can issue another. */}}
{{- if and (include "dm.ownEtcd" .) (not .Values.etcd.tlsSecretName) }}
{{- $name := include "dm.etcdSecret" . }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "dm.metadata" (list . "etcd") | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- with lookup "v1" "Secret" .Release.Namespace $name }}
  {{- toYaml .data | nindent 2 }}
  {{- else }}
  {{- $hosts := list "localhost" }}
  {{- range until 3 }}
  {{- $hosts = append $hosts (include "dm.etcdHost" (list $ .)) }}
  {{- end }}
  {{- $ca := genCA (printf "%s-ca" $name) 3650 }}
  {{- $leaf := genSignedCert $name (list "127.0.0.1") $hosts 3650 $ca }}
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $leaf.Cert }}
  tls.key: {{ b64enc $leaf.Key }}
  {{- end }}
{{- end }}
