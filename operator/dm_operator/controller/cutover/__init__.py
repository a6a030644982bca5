"""DMCutovers: observe, decide, act."""
