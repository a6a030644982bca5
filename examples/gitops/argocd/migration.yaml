apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: shop-migration
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/migrations.git
    targetRevision: main
    path: overlays/production
  destination: {name: in-cluster, namespace: shop}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [ServerSideApply=true]
