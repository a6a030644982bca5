"""The table that the data benchmarks move, and the transactions that change it."""

import itertools
import random

import pymysql
from pymysql.constants import CLIENT

from benchmarks.rig import count_up

COLUMNS = """(
    id BIGINT PRIMARY KEY,
    customer INT NOT NULL,
    total DECIMAL(12, 2) NOT NULL,
    placed DATETIME NOT NULL,
    code CHAR(32) NOT NULL,
    note VARCHAR(100),
    KEY (customer)
)"""
_VALUES = (
    "n, CRC32(n) % 1000000, CRC32(-n) / 1000, '2024-01-01' + INTERVAL n * 7 SECOND, MD5(n), "
    "SHA2(n, 256)"
)
# A prime, so that its multiples visit each row once.
_STRIDE = 7919


def create(server, table, rows):
    with server.connect() as connection:
        connection.execute(f"CREATE TABLE {table} {COLUMNS}")
        for first in range(0, rows, 100_000):
            count_up(connection, table, min(100_000, rows - first), _VALUES, first=first)


class Writer:
    """A quarter each: updates of the indexed column, other updates, deletes and inserts.

    Updates go to random even keys and deletes to scattered odd ones, so each finds its row.
    Inserted keys ascend, so the highest key on a target tells how far it has come.
    """

    def __init__(self, server, table, rows):
        self.server, self.highest = server, rows - 1
        self._table, self._half = table, rows // 2
        self._random = random.Random(0)
        self._doomed = (2 * (n * _STRIDE % self._half) + 1 for n in range(self._half))
        root = server.endpoint()
        self._connection = pymysql.connect(
            host=root.host,
            port=root.port,
            user=root.user,
            password=root.password,
            client_flag=CLIENT.MULTI_STATEMENTS,
        )

    def commit(self, size, times=1):
        """Transactions that change exactly `size` rows each, sent in one round trip."""
        with self._connection.cursor() as cursor:
            changed = cursor.execute(";".join(self._transaction(size) for _ in range(times)))
            while cursor.nextset():
                changed += cursor.rowcount
        assert changed == size * times

    def _transaction(self, size):
        each, table = size // 4, self._table
        even = [2 * n for n in self._random.sample(range(self._half), 2 * each)]
        new = range(self.highest + 1, self.highest + 1 + each)
        statements = (
            f"UPDATE {table} SET customer = customer + 1 WHERE id IN ({_list(even[:each])})",
            f"UPDATE {table} SET total = total + 1, note = SHA2(note, 256) "
            f"WHERE id IN ({_list(even[each:])})",
            f"DELETE FROM {table} WHERE id IN ({_list(itertools.islice(self._doomed, each))})",
            f"INSERT INTO {table} VALUES {_list(map(self._row, new))}",
            "COMMIT",
        )
        self.highest = new[-1]
        return ";".join(statements)

    def _row(self, key):
        customer = self._random.randrange(1_000_000)
        return f"({key}, {customer}, {customer} / 100, NOW(), MD5({key}), SHA2({key}, 256))"


def _list(values):
    return ",".join(map(str, values))
