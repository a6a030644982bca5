"""What a cutover does to the MySQL servers. The controller decides when, and keeps the record."""
