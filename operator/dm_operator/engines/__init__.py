"""What moves the rows, behind one interface. The update protocol is written above it."""
