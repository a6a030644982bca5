"""Reading and re-aiming the statements in a binlog. What they do is left to a real server."""
