# Two MySQL servers to copy from. Each has a Secret with its password, and with the ca.pem from its
# data directory, which signed the certificate that MySQL made for itself:
#   kubectl create secret generic mysql-1 --from-file=password=FILE --from-file=ca.crt=ca.pem
apiVersion: dm-operator.dev/v1alpha1
kind: DMSource
metadata:
  name: shard-1
spec:
  host: mysql-1
  port: 3306
  user: dm
  passwordSecretRef: {name: mysql-1, key: password}
  tls: {mode: VerifyCA, secretName: mysql-1}
  admin: {user: root, passwordSecretRef: {name: mysql-1, key: admin}}  # only for a cutover
---
apiVersion: dm-operator.dev/v1alpha1
kind: DMSource
metadata:
  name: shard-2
spec:
  host: mysql-2
  port: 3306
  user: dm
  passwordSecretRef: {name: mysql-2, key: password}
  tls: {mode: VerifyCA, secretName: mysql-2}
  admin: {user: root, passwordSecretRef: {name: mysql-2, key: admin}}
