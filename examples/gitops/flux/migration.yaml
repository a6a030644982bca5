# The migration. Flux reads the operator's conditions as they are, so `wait` needs no health check.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: migrations
  namespace: flux-system
spec:
  interval: 1m
  url: https://git.example.com/migrations.git
  ref: {branch: main}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: shop-migration
  namespace: flux-system
spec:
  interval: 10m
  retryInterval: 1m  # also covers the time until the operator's CRDs exist
  sourceRef: {kind: GitRepository, name: migrations}
  path: ./overlays/production
  prune: true
  wait: true
  timeout: 7m  # longer than the task's update.pauseTimeout
