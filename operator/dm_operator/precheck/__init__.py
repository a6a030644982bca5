"""Checking a config against its servers while the old one keeps running. It changes nothing."""
