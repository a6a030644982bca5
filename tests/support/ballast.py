"""Fills the target. All of its tables share one tablespace, which cannot grow past a limit."""

import contextlib

from dm_operator.mysql.connection import SqlError

OPTIONS = {
    "innodb-file-per-table": "OFF",
    "innodb-data-file-path": "ibdata1:12M:autoextend:max:40M",
}
TABLE_FULL = 1114


@contextlib.contextmanager
def filled(server, *, reserve=False):
    """During the block, a write that needs another page fails.

    Large values use up even InnoDB's `reserve`, without which a rollback can crash the server.
    """
    pours = [(256, 4000), (16, 4000)] if reserve else [(1, 1 << 20), (1, 1 << 16)]
    with server.connect() as session:
        session.execute("SET sql_log_bin = 0")
        session.execute("CREATE DATABASE ballast")
        try:
            session.execute("CREATE TABLE ballast.sand (id SERIAL, grains LONGBLOB)")
            for rows, size in [*pours, (1, 4000)]:
                _pour(session, rows, size)
            yield
        finally:
            session.execute("DROP DATABASE ballast")


def _pour(session, rows, size):
    values = ",".join([f"(REPEAT('x', {size}))"] * rows)
    try:
        while True:
            session.execute(f"INSERT INTO ballast.sand (grains) VALUES {values}")
    except SqlError as error:
        if error.code != TABLE_FULL:
            raise
