image:
  # Required. docs/install.md says how to build and push one; a released chart has it filled in.
  repository: ""
  # The chart's appVersion if empty. A digest wins over the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []  # as in a pod: [{name: regcred}]

# The namespaces to serve, which must exist. Rights are granted in these alone. Empty: all.
namespaces: []

crds:
  # Turn it off for every release but one in a cluster.
  install: true

rbac:
  # Let the built-in view role read tasks and sources, and let edit and admin write them.
  aggregate: true

secretPolicy:
  # Whoever names a Secret in a task or a source must be allowed to get it. The policy is for the
  # whole cluster, so like the CRDs it needs a cluster administrator, and one release is enough.
  enabled: true

log:
  format: plain  # or json
  level: info

clusterDomain: cluster.local

# For every pod. On OpenShift, set runAsUser, runAsGroup and fsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

operator:
  replicas: 2  # one leads, the rest stand by
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 512Mi}
  # The workers and etcd take these too. Replicas prefer different nodes unless affinity is set.
  affinity: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}

tidbDM:
  # The dm-master URLs that tasks may name; * stands for part of a host. Empty: any.
  allowedURLs: []

workers:
  # Off leaves out the workers and etcd, for a cluster whose tasks all run on TiDB DM.
  enabled: true
  replicas: 2
  # A worker that is silent for this long loses its subtasks. One that is stopped hands them over.
  leaseSeconds: 10
  terminationGracePeriodSeconds: 60
  # Each subtask is a process of its own, which can use about one core.
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}
  affinity: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}

etcd:
  # 1 or 3, fixed at install. Replication stops while etcd has no majority.
  members: 1
  image:
    repository: registry.k8s.io/etcd
    tag: 3.6.6-0
    digest: ""
    pullPolicy: IfNotPresent
  storage:
    size: 4Gi
    className: ""  # the cluster's default if empty
  # How much history is kept for auditing updates. It must fit etcd's quota of 2 GiB.
  retention: 1h
  # A Secret with ca.crt, tls.crt and tls.key. If empty, Helm makes one at install and keeps it.
  # Argo CD cannot keep it: see docs/gitops.md.
  tlsSecretName: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  affinity: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}

# An etcd of your own, 3.4 or newer, in place of the chart's. Secrets are in the release's namespace.
externalEtcd:
  urls: []
  caSecretName: ""  # ca.crt
  clientSecretName: ""  # tls.crt and tls.key
  user: ""
  passwordSecretRef: {name: "", key: password}

podDisruptionBudgets:
  enabled: true

networkPolicies:
  enabled: true
  # Who may scrape /metrics.
  metricsFrom:
    - namespaceSelector: {}
  # Egress rules for the operator and the workers. If there are any, nothing else is reachable but
  # DNS and the chart's etcd, so list the API server and every database.
  egress: []

monitoring:
  # These two need the Prometheus Operator's CRDs.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  rules:
    enabled: false
    labels: {}
    job: ""  # the job that scrapes this release, if not the PodMonitor's
    lagSeconds: 300
    disabled: []  # names of alerts to leave out
    runbookURL: ""  # where you serve docs/runbook.md
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
