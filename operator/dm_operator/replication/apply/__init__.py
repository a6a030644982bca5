"""Applying row changes: batches, and their commit together with the checkpoint."""
