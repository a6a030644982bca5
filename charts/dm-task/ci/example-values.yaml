sources:
  shard-1: {host: mysql-1, user: dm, passwordSecretRef: {name: mysql-1}}
tasks:
  shop:
    sources: [{name: shard-1}]
    target: {host: warehouse, user: dm, passwordSecretRef: {name: warehouse}}
    tables:
      - from: {schema: shop}
    sync: {batchSize: 1000000}
