apiVersion: dm-operator.dev/v1alpha1
kind: DMSource
metadata:
  name: shard-1
spec:
  host: mysql-1
  port: 3306
  user: dm
  passwordSecretRef: {name: mysql-1}
  # Its certificate is verified against the system's authorities. For a private one, add:
  # tls: {mode: VerifyCA, secretName: mysql-1}
