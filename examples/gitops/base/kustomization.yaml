# What is the same everywhere. The Secrets are kept apart, so that pruning a task leaves them:
# the operator needs the target's password to release it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - source.yaml
  - task.yaml
