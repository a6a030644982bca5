# The operator, from the chart that you pushed (see docs/install.md).
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata:
  name: dm-operator
  namespace: flux-system
spec:
  interval: 1h
  url: oci://registry.example.com/charts/dm-operator
  ref: {tag: 0.1.0}
  layerSelector:
    mediaType: application/vnd.cncf.helm.chart.content.v1.tar+gzip
    operation: copy
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: dm-operator
  namespace: flux-system
spec:
  interval: 1h
  chartRef: {kind: OCIRepository, name: dm-operator}
  releaseName: dm-operator
  targetNamespace: dm-system
  install: {createNamespace: true}
  values:
    image: {repository: registry.example.com/dm-operator}
    etcd: {members: 3}
