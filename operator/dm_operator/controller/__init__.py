"""The operator: a reconciler for each kind, over one shared cache and work queue."""
