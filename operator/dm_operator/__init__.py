"""A Kubernetes operator for MySQL to MySQL/TiDB migrations."""
