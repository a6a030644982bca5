"""A source's transactions and statements, in the order in which it committed them."""
