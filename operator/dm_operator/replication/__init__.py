"""What a subtask does: it copies tables, follows the binlog, and compares the two sides."""
