"""Reading a source's binlog: the stream, its events, and the rows inside them."""
