# Merges a schema for each tenant into one, although their ids collide.
apiVersion: dm-operator.dev/v1alpha1
kind: DMTask
metadata:
  name: tenants
spec:
  sources:
    - name: shard-1
  target:
    host: warehouse
    port: 3306
    user: dm
    passwordSecretRef: {name: warehouse}
    tls: {mode: VerifyCA, secretName: warehouse}
  tables:
    - from: {schema: "tenant_*"}
      to: {schema: saas}
      columns:
        add:
          - {name: tenant, type: VARCHAR(64), value: "{schema}", inKey: true}
