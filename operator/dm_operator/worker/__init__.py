"""The worker: it owns subtasks, and moves their rows."""
