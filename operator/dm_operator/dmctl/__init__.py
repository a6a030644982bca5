"""Turns the task and source files of TiDB DM's dmctl into manifests. No I/O."""
