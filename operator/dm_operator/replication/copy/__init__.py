"""Copying the rows that a table already has."""
