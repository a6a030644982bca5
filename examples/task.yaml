# Merges both sources' orders into one table, copies one source's customers, then follows the binlogs.
apiVersion: dm-operator.dev/v1alpha1
kind: DMTask
metadata:
  name: shop
spec:
  sources:
    - name: shard-1
    - name: shard-2
  target:
    host: warehouse
    port: 3306
    user: dm
    passwordSecretRef: {name: warehouse, key: password}
    tls: {mode: VerifyCA, secretName: warehouse}
    admin: {user: root, passwordSecretRef: {name: warehouse, key: admin}}  # only for a cutover
  tables:
    - from: {schema: shop, table: orders}
      to: {schema: shop, table: orders}
    - from: {schema: shop, table: customers}
      sources: [shard-2]
