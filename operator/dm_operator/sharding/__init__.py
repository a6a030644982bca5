"""Coordinating the DDL of shards that merge into one table: one record, and pure decisions."""
