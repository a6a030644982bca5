"""The kubectl plugin, `kubectl dm`."""
