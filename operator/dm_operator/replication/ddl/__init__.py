"""Following DDL: tracking each table's definition, and repeating the change on the target."""
