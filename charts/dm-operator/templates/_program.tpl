{{/* The pod template of the operator or a worker. Takes (list $ "component" itsValues arguments). */}}
{{- define "dm.programPod" -}}
{{- $root := first . -}}
{{- $values := index . 2 -}}
{{- $image := deepCopy $root.Values.image -}}
{{- $_ := required "image.repository is not set. Build and push the Dockerfile (see docs/install.md), then pass --set image.repository=REGISTRY/dm-operator." $image.repository -}}
{{- $_ := set $image "tag" ($image.tag | default $root.Chart.AppVersion) -}}
{{- $etcd := include "dm.etcdAccess" $root | fromYaml -}}
{{- $secrets := or $etcd.caSecretName $etcd.clientSecretName $etcd.user -}}
{{ include "dm.pod" . }}
  serviceAccountName: {{ include "dm.componentName" . }}
  terminationGracePeriodSeconds: {{ $values.terminationGracePeriodSeconds | default 30 | int }}
  containers:
    - name: {{ index . 1 }}
      image: {{ include "dm.image" $image | quote }}
      imagePullPolicy: {{ $image.pullPolicy }}
      args:
        {{- toYaml (index . 3) | nindent 8 }}
        - --http=:8080
        - --log-format={{ $root.Values.log.format }}
        - --log-level={{ $root.Values.log.level }}
        {{- with $etcd.urls }}
        - {{ join "," . | printf "--etcd=%s" | quote }}
        {{- end }}
        {{- if $etcd.caSecretName }}
        - --etcd-ca-file=/etc/etcd/ca.crt
        {{- end }}
        {{- if $etcd.clientSecretName }}
        - --etcd-cert-file=/etc/etcd/tls.crt
        - --etcd-key-file=/etc/etcd/tls.key
        {{- end }}
        {{- with $etcd.user }}
        - {{ printf "--etcd-user=%s" . | quote }}
        - --etcd-password-file=/etc/etcd/password
        {{- end }}
      env:
        - name: POD_NAME
          valueFrom: {fieldRef: {fieldPath: metadata.name}}
      ports:
        - {name: metrics, containerPort: 8080}
      startupProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 150
      # Fails when a watch or a loop is dead. An outage elsewhere fails only readiness.
      livenessProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: metrics}
        periodSeconds: 5
        timeoutSeconds: 5
      resources:
        {{- toYaml $values.resources | nindent 8 }}
      {{- include "dm.containerSecurity" . | nindent 6 }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if $secrets }}
        - {name: etcd, mountPath: /etc/etcd, readOnly: true}
        {{- end }}
  volumes:
    # In memory, because a database's client key passes through it.
    - name: tmp
      emptyDir: {medium: Memory, sizeLimit: 64Mi}
    {{- if $secrets }}
    - name: etcd
      projected:
        sources:
          {{- with $etcd.caSecretName }}
          - secret:
              name: {{ quote . }}
              items: [{key: ca.crt, path: ca.crt}]
          {{- end }}
          {{- with $etcd.clientSecretName }}
          - secret:
              name: {{ quote . }}
              items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
          {{- end }}
          {{- if $etcd.user }}
          - secret:
              name: {{ required "externalEtcd.user needs externalEtcd.passwordSecretRef.name." $etcd.passwordSecretRef.name | quote }}
              items: [{key: {{ quote $etcd.passwordSecretRef.key }}, path: password}]
          {{- end }}
    {{- end }}
{{- end }}
