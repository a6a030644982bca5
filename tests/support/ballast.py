"""Fills the target. All of its tables share one tablespace, which cannot grow past a limit."""

import contextlib

from dm_operator.mysql.connection import SqlError

OPTIONS = {
    "innodb-file-per-table": "OFF",
    "innodb-data-file-path": "ibdata1:12M:autoextend:max:40M",
}
TABLE_FULL = 1114


@contextlib.contextmanager
def filled(server):
    """During the block, a write that needs another page fails."""
    with server.connect() as session:
        session.execute("SET sql_log_bin = 0")
        session.execute("CREATE DATABASE ballast")
        try:
            session.execute("CREATE TABLE ballast.sand (id SERIAL, grains LONGBLOB)")
            for size in (1 << 20, 1 << 16, 4000):
                _pour(session, size)
            yield
        finally:
            session.execute("DROP DATABASE ballast")


def _pour(session, size):
    try:
        while True:
            session.execute(f"INSERT INTO ballast.sand (grains) VALUES (REPEAT('x', {size}))")
    except SqlError as error:
        if error.code != TABLE_FULL:
            raise
