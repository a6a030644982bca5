"""Seeded faults against a sharded task: `python -m tests.soak`. See docs/testing.md."""
