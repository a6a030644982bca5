"""Bringing the ledger in line with a config, before any row moves."""
