apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shop
resources:
  - ../../base
patches:
  # A JSON patch, since a merge patch would replace the whole list of tables.
  - target: {kind: DMTask, name: orders}
    patch: |
      - op: add
        path: /spec/tables/-
        value: {from: {schema: shop, table: reviews}}
      - op: add
        path: /spec/load
        value: {threads: 8}
