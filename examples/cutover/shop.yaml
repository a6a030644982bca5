# Moves the application's writes to the target of ../task.yaml.
apiVersion: dm-operator.dev/v1alpha1
kind: DMCutover
metadata:
  name: shop
spec:
  task: shop
  state: Switched
  freeze: {method: ReadOnly}
  reverse: false  # merged orders cannot be dealt back to their shards
