apiVersion: dm-operator.dev/v1alpha1
kind: DMTask
metadata:
  name: orders
spec:
  sources:
    - name: shard-1
  target:
    host: warehouse
    port: 3306
    user: dm
    passwordSecretRef: {name: warehouse}
  tables:
    - from: {schema: shop, table: orders}
