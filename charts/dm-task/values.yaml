# Each key is a resource's name and each value its spec, as in docs/reference.md. The chart adds no
# defaults of its own. Passwords stay in Secrets, which you create apart from it.

sources: {}
#  shard-1:
#    host: mysql-1
#    user: dm
#    passwordSecretRef: {name: mysql-1}
#    tls: {mode: VerifyCA, secretName: mysql-1}  # unless a public authority signed its certificate

tasks: {}
#  shop:
#    sources: [{name: shard-1}]
#    target: {host: warehouse, user: dm, passwordSecretRef: {name: warehouse}}
#    tables:
#      - from: {schema: shop}

cutovers: {}
#  shop:
#    task: shop
#    state: Prepared
#    freeze: {method: ReadOnly}

# For every resource.
labels: {}
annotations: {}
