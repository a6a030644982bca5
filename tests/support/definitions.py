"""Table definitions as a server prints them."""


def shown(connection, table):
    """SHOW CREATE TABLE, whatever the session's sql_mode."""
    mode = connection.value("SELECT @@sql_mode")
    connection.execute("SET sql_mode = ''")
    text = connection.rows(f"SHOW CREATE TABLE {table.sql}")[0][1]
    connection.execute("SET sql_mode = %s", [mode])
    return text
