"""Target tables that several source tables write, whose schema changes are coordinated."""
