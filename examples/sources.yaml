# Two MySQL servers to copy from. Each password is in a Secret:
#   kubectl create secret generic mysql-1 --from-file=password=FILE
apiVersion: dm-operator.dev/v1alpha1
kind: DMSource
metadata:
  name: shard-1
spec:
  host: mysql-1
  port: 3306
  user: dm
  passwordSecretRef: {name: mysql-1, key: password}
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
