"""The Kubernetes API, as far as both the operator and the workers need it."""
