"""Random DDL and DML on a real source. The target ends equal, or the task is not green."""
