"""The Python API beneath `kubectl dm`. Start at `client.Client`."""
