"""The data: what the sources start with, how they are written and altered, and what must hold.

Every table is merged. In each source, `accounts` and `fees` sum to zero. `fees` has no key, so a
change that is applied twice stays visible. Those two are never reloaded, or altered so that they
park, because either may split a transaction.
"""

import contextlib
import random
from collections import Counter

from dm_operator.mysql.connection import SqlError
from tests.soak import notes
from tests.support.waiting import eventually

SCHEMA = "bank"
SHARDS = {
    "accounts": ["accounts"],
    "fees": ["fees"],
    "orders": ["orders_0", "orders_1"],
    "notes": notes.SHARDS,
}
BALANCES = (
    "SELECT source, SUM(amount), SUM(ABS(amount)) FROM (SELECT source, amount FROM bank.accounts "
    "UNION ALL SELECT source, amount FROM bank.fees) AS money GROUP BY source"
)

_ROWS = 200
_KEYED = "(source VARCHAR(8), id INT, amount BIGINT NOT NULL DEFAULT 0, PRIMARY KEY (source, id))"
_PAUSE_SECONDS = 0.1
# What a statement meets if its first try got through just before the source died.
_DONE_ALREADY = (1054, 1060, 1061, 1091)


def create(server, source):
    with server.connect() as session:
        session.execute(f"USE {SCHEMA}")
        notes.create(session, source)
        session.execute("CREATE TABLE fees (source VARCHAR(8), id INT, amount BIGINT DEFAULT 0)")
        session.execute(f"INSERT INTO {SCHEMA}.fees VALUES ('{source}', 0, 0)")
        for table in ("accounts", *SHARDS["orders"]):
            rows = ",".join(f"('{source}', {row}, 0)" for row in _ids(table))
            session.execute(f"CREATE TABLE {SCHEMA}.{table} {_KEYED}")
            session.execute(f"INSERT INTO {SCHEMA}.{table} VALUES {rows}")


def persist(server, *statements):
    """Run them through any outage, so each must be safe to repeat. Returns the last one's rows."""

    def attempt():
        try:
            with server.connect() as session:
                session.execute(f"USE {SCHEMA}")
                return [session.rows(statement) for statement in statements]
        except SqlError as error:
            if not _passes(error):
                raise
            raise AssertionError(error) from error

    return eventually(attempt)[-1]


def contents(server, tables, source=None):
    """The rows, with their columns' names and types. A `source`'s are as the target should be."""
    rows = Counter()
    with server.connect() as session:
        for table in tables:
            columns = [column[:2] for column in session.rows(f"SHOW COLUMNS IN {SCHEMA}.{table}")]
            # By name, since the target may be altered in between.
            fields, where = {column: column[0] for column in columns}, "TRUE"
            if table in notes.SHARDS:
                fields, where = notes.shaped(columns, source, table), notes.WHERE
            select = f"SELECT {', '.join(fields.values())} FROM {SCHEMA}.{table} WHERE {where}"
            for row in session.rows(select):
                rows[tuple(sorted(zip(fields, row, strict=True)))] += 1
    return rows


def alterations(serial, *, parking):
    """A round's ALTERs for each table. Each round adds a column, and drops the last round's."""
    new, drop = f"c{serial}", [f"DROP COLUMN c{serial - 1}"] if serial else []
    there = [f"RENAME COLUMN amount TO price{serial}"] if parking else []
    back = [f"RENAME COLUMN price{serial} TO amount"] if parking else []
    orders = [
        f"ADD COLUMN {new} INT NOT NULL DEFAULT {serial}",
        *there,
        *drop,
        f"MODIFY {new} BIGINT NOT NULL DEFAULT {serial}",
        *back,
        f"ADD INDEX by_{new} ({new})",
    ]
    plain = [f"ADD COLUMN {new} INT DEFAULT 7", *drop]
    return {table: list(plain) for table in ("accounts", *notes.SHARDS)} | {
        shard: list(orders) for shard in SHARDS["orders"]
    }


class Teller:
    """Writes one source, through its restarts. Each shard is altered at its own pace."""

    def __init__(self, server, source, seed):
        self.transfers = self.altered = 0
        self._server, self._source = server, source
        self._dice = random.Random(f"{seed} {source}")

    def work(self, alterations, seconds, stop):
        """Spread the `alterations` over about `seconds`. After `stop`, do those that are left."""
        chance = sum(map(len, alterations.values())) * _PAUSE_SECONDS / seconds
        while any(alterations.values()) or not stop.is_set():
            with _outage(stop), self._server.connect() as session:
                session.execute(f"USE {SCHEMA}")
                while (due := [t for t in alterations if alterations[t]]) or not stop.is_set():
                    if due and (stop.is_set() or self._dice.random() < chance):
                        table = self._dice.choice(due)
                        self._alter(session, table, alterations[table])
                    self._transfer(session)
                    stop.wait(_PAUSE_SECONDS)

    def _alter(self, session, table, clauses):
        try:
            session.execute(f"ALTER TABLE {table} {clauses[0]}")
        except SqlError as error:
            if error.code not in _DONE_ALREADY:
                raise
        del clauses[0]
        self.altered += 1

    def _transfer(self, session):
        dice, source = self._dice, self._source
        payer, payee = dice.sample(_ids("accounts"), 2)
        amount, fee, slot = dice.randint(10, 999), dice.randint(1, 9), dice.randrange(_ROWS)
        shard = dice.choice(SHARDS["orders"])
        order = dice.choice(_ids(shard))
        width = len(session.rows(f"SHOW COLUMNS IN {shard}"))
        values = ", ".join(str(dice.randrange(10**6)) for _ in range(width - 2))
        session.execute("BEGIN")
        refund = session.value(f"SELECT SUM(amount) FROM fees WHERE id = {slot}") or 0
        for statement in (
            f"UPDATE accounts SET amount = amount - {amount + fee} WHERE id = {payer}",
            f"DELETE FROM fees WHERE id = {slot}",
            f"INSERT INTO fees VALUES ('{source}', {slot}, {fee})",
            f"DELETE FROM {shard} WHERE id = {dice.choice(_ids(shard))}",
            f"REPLACE INTO {shard} VALUES ('{source}', {order}, {values})",
            f"UPDATE accounts SET amount = amount + {amount + refund} WHERE id = {payee}",
            notes.change(dice, source),
            "COMMIT",
        ):
            session.execute(statement)
        self.transfers += 1


class Reader:
    """Reads the target's balances. `states` counts the looks that saw something new."""

    def __init__(self, target):
        self.states = 0
        self.torn = []
        self._target = target

    def work(self, stop):
        last = None
        while not stop.is_set():
            with _outage(stop), self._target.connect() as session:
                while not stop.wait(0.04):
                    seen = session.rows(BALANCES)
                    self.states += seen != last
                    if seen != last and any(total for _, total, _ in seen):
                        self.torn.append(seen)
                    last = seen


def _ids(table):
    start = _ROWS if table.endswith("_1") else 0
    return range(start, start + _ROWS)


@contextlib.contextmanager
def _outage(stop):
    try:
        yield
    except SqlError as error:
        if not _passes(error):
            raise
        stop.wait(0.2)


def _passes(error):
    # 1412: the table was rebuilt after the statement's snapshot.
    return error.transient or error.code == 1412
