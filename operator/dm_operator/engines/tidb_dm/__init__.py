"""The engine that runs tasks on an existing TiDB DM cluster, through dm-master's OpenAPI."""
