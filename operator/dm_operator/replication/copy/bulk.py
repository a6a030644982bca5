"""Passing a copy's rows on unread, to a prepared INSERT, which the target parses only once.

Whatever that refuses is then sent as text, by the code that knows what to do about each refusal.
"""

from dm_operator.ledger.session import Session
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.dialects import TargetDialect
from dm_operator.mysql.prepared import Prepared
from dm_operator.mysql.schema import INTEGER_BITS, Column
from dm_operator.mysql.values import literals
from dm_operator.replication.apply.dml import TableDml
from dm_operator.replication.apply.statements import STATEMENT_BYTES

# With fewer the round trips count, and with more the server takes longer over each.
PARAMETERS = 3000
_STRINGS = literals.SHORT_STRING_TYPES | {*literals.BLOB_TYPES}
_PLAIN = {*INTEGER_BITS, "decimal", "time"} | literals.FLOAT_TYPES | literals.DATE_TYPES
# As text, 2 would be the label "2" of an ENUM, and 0 the year 2000. One CAST would refuse 2^63.
_NUMBER = b"CAST(CAST(? AS DECIMAL(20)) AS UNSIGNED)"


class Bulk:
    """The statement for one table. `most_rows` is what a throttle allows at once."""

    def __init__(self, dml: TableDml, dialect: TargetDialect, most_rows: int) -> None:
        mapping = dml.mapping
        read = {at: c for at, c in enumerate(dml.columns) if c.name not in mapping.excluded}
        alike = all(_takes_text(c, mapping.written.get(at)) for at, c in read.items())
        self.usable = alike and dialect.binary_parameters
        self.rows = max(1, min(most_rows, PARAMETERS // len(read)))
        """It takes exactly so many."""
        self.binary = [column.type in _STRINGS for column in read.values()] * self.rows
        markers = tuple(_NUMBER if c.type in literals.NUMBERED_TYPES else b"?" for c in dml.columns)
        self.sql = dml.insert_head() + b"(%b)" % b"),(".join(dml.values([markers]) * self.rows)


class BulkWriter:
    """For one session, which keeps the statement that it used last."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._statement: Prepared | None = None
        packet = int(session.target.value("SELECT @@max_allowed_packet"))
        self._most_bytes = min(packet // 2, STATEMENT_BYTES)

    def load(self, bulk: Bulk, packets: list[bytes]) -> bool:
        """Write all of the rows into the open transaction, or none. Return which."""
        if not bulk.usable or len(packets) != bulk.rows:
            return False
        if len(bulk.sql) + sum(map(len, packets)) > self._most_bytes:
            return False
        self._session.begin()
        try:
            self._prepared(bulk).execute(b"".join(packets))
        except SqlError as error:
            if error.transient or not self._session.target.in_transaction():
                raise
            bulk.usable = False
            return False
        return True

    def _prepared(self, bulk: Bulk) -> Prepared:
        if self._statement and self._statement.is_of(bulk.sql, bulk.binary):
            return self._statement
        earlier, self._statement = self._statement, None
        if earlier:
            earlier.close()
        self._statement = Prepared(self._session.target, bulk.sql, bulk.binary)
        return self._statement


def _takes_text(ours: Column, its: Column | None) -> bool:
    """Whether the target stores the very value from its bytes, with nothing to convert."""
    known = ours.type in _STRINGS | _PLAIN | literals.NUMBERED_TYPES
    return bool(known and its and (ours.type_sql, ours.charset) == (its.type_sql, its.charset))
