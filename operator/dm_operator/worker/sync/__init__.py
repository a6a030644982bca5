"""Following the binlog: decoding, batching and writing row changes."""
