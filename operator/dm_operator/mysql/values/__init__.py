"""Column values as SQL literals, which carry every stored byte where Python objects would not."""
