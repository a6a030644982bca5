"""The operator: watch, then observe, decide and act for one task at a time."""
