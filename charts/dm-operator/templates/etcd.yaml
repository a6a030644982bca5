{{- if include "dm.ownEtcd" . }}
{{- $this := list . "etcd" }}
{{- $name := include "dm.componentName" $this }}
{{- $members := int .Values.etcd.members }}
{{- $peers := list }}
{{- range until $members }}
{{- $peers = append $peers (printf "%s-%d=https://%s:2380" $name . (include "dm.etcdHost" (list $ .))) }}
{{- end }}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
{{- $born := dig "metadata" "annotations" "dm-operator.dev/members" "" . }}
{{- if ne $born (toString $members) }}
{{- fail (printf "etcd.members is fixed at %s. To change it, follow \"Rebuilding etcd\" in docs/runbook.md." $born) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "dm.metadata" $this | nindent 2 }}
spec:
  clusterIP: None
  # Members must find each other before any is ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "dm.selector" $this | nindent 4 }}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "dm.metadata" $this | nindent 2 }}
  annotations:
    dm-operator.dev/members: {{ quote $members }}
spec:
  replicas: {{ $members }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "dm.selector" $this | nindent 6 }}
  template:
    {{- /* Without the version label, so that upgrading dm-operator does not restart etcd. */}}
    {{- $pod := include "dm.pod" (append $this .Values.etcd) | fromYaml }}
    metadata:
      {{- $_ := unset $pod.metadata.labels "app.kubernetes.io/version" }}
      {{- toYaml $pod.metadata | nindent 6 }}
    spec:
      {{- toYaml $pod.spec | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: etcd
          image: {{ include "dm.image" .Values.etcd.image | quote }}
          imagePullPolicy: {{ .Values.etcd.image.pullPolicy }}
          command: [etcd]
          args:
            {{- $self := printf "$(POD_NAME).%s.%s.svc.%s" $name .Release.Namespace .Values.clusterDomain }}
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/etcd/data
            - --initial-cluster={{ join "," $peers }}
            - --initial-advertise-peer-urls=https://{{ $self }}:2380
            - --advertise-client-urls=https://{{ $self }}:2379
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --client-cert-auth
            - --trusted-ca-file=/etc/etcd/ca.crt
            - --cert-file=/etc/etcd/tls.crt
            - --key-file=/etc/etcd/tls.key
            - --peer-client-cert-auth
            - --peer-trusted-ca-file=/etc/etcd/ca.crt
            - --peer-cert-file=/etc/etcd/tls.crt
            - --peer-key-file=/etc/etcd/tls.key
            - --auto-compaction-mode=periodic
            - --auto-compaction-retention={{ .Values.etcd.retention }}
            # A member that comes back does not force an election.
            - --pre-vote
            - --logger=zap
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: health, containerPort: 2381}
          startupProbe:
            httpGet: &alone {path: "/health?serializable=true&exclude=NOSPACE", port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          # A restart mends neither a lost majority nor a full quota.
          livenessProbe:
            httpGet: *alone
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 8
          readinessProbe:
            httpGet: {path: /health, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.etcd.resources | nindent 12 }}
          {{- include "dm.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
            - {name: tls, mountPath: /etc/etcd, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: {{ include "dm.etcdSecret" . | quote }}}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.etcd.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.etcd.storage.size }}}
{{- end }}
