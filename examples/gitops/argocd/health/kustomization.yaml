# List this directory under `components` in the kustomization that installs Argo CD.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: argocd-cm
    behavior: merge
    files:
      - resource.customizations.health.dm-operator.dev_DMSource=health.lua
      - resource.customizations.health.dm-operator.dev_DMTask=health.lua
      - resource.customizations.health.dm-operator.dev_DMCutover=health.lua
