"""Following DDL: observe what a statement does, plan what follows from it, then execute that."""
