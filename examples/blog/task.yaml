# Copies one application's schema from one source, as the guides in docs/guides do.
apiVersion: dm-operator.dev/v1alpha1
kind: DMTask
metadata:
  name: blog
spec:
  sources:
    - name: shard-1
  target:
    host: warehouse
    port: 3306
    user: dm
    passwordSecretRef: {name: warehouse}
    tls: {mode: VerifyCA, secretName: warehouse}
    admin: {user: root, passwordSecretRef: {name: warehouse, key: admin}}
  tables:
    - from: {schema: blog}
