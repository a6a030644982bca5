"""Talking to MySQL: connections, the binlog, values, DDL and schemas."""
