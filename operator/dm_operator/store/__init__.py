"""What the operator and the workers share through etcd."""
