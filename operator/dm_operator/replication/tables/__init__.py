"""The source tables that a subtask tracks, and the target tables that they are written to."""
