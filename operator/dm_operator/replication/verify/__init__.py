"""Comparing a task's sources with its target while both are being written."""
