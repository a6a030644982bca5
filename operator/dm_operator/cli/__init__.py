"""The `dm-operator` command: one module for each subcommand."""
