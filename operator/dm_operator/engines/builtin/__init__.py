"""The engine that runs tasks on our own workers, through etcd."""
