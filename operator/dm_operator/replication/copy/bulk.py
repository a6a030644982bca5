"""Writing a copy's rows by LOAD DATA, which costs the target far less than parsing an INSERT.

From a client, that statement skips a duplicate and cuts a value to fit, with a mere warning. So
anything but a clean result is undone, and the rows go by INSERT, which says what is wrong.
"""

from collections.abc import Callable
from functools import lru_cache

from dm_operator.ledger.session import Session
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import INTEGER_BITS, Column
from dm_operator.mysql.values import literals
from dm_operator.mysql.values.literals import Row
from dm_operator.replication.apply.dml import TableDml
from dm_operator.replication.apply.statements import STATEMENT_BYTES

_STRINGS = literals.SHORT_STRING_TYPES | {*literals.BLOB_TYPES}
_PLAIN = {*INTEGER_BITS, "decimal", "time"} | literals.FLOAT_TYPES | literals.DATE_TYPES
# Without their introducers, the literals of an INSERT are fields of this format.
_FORMAT = r"CHARACTER SET binary FIELDS TERMINATED BY ',' ENCLOSED BY '\'' ESCAPED BY '\\'"


def room(session: Session) -> int:
    """The most bytes that the target takes at once in this way. 0 if it takes none."""
    if not session.target.dialect.target.loads_files:
        return 0
    allowed = session.target.value("SELECT @@local_infile * @@max_allowed_packet")
    return min(int(allowed), STATEMENT_BYTES)


class Bulk:
    """For one table. After the first result that is not clean, it declines all rows."""

    def __init__(self, dml: TableDml) -> None:
        mapping = dml.mapping
        pairs = [
            (at, mapping.source_schema.writable[at], its) for at, its in mapping.written.items()
        ]
        # It would fill in a column that has no default, without even a warning.
        self._usable = not dml.target_has_more and all(_takes_text(a, b) for _, a, b in pairs)
        self._lines = _lines_function(tuple(_field(at, ours) for at, ours, _ in pairs))
        # As text, 2 would be the label "2" of an ENUM, and 0 the year 2000.
        numbered = {at: its for at, _, its in pairs if its.type in literals.NUMBERED_TYPES}
        fields = ",".join(f"@v{at}" if at in numbered else quote(c.name) for at, _, c in pairs)
        values = {c: b"CAST(@v%d AS UNSIGNED)" % at for at, c in numbered.items()}
        values |= mapping.constants
        sets = b",".join(b"%b=%b" % (quote(c.name).encode(), v) for c, v in values.items())
        head = f"LOAD DATA LOCAL INFILE 'rows' INTO TABLE {mapping.target.sql} {_FORMAT} ({fields})"
        self._sql = head.encode() + (sets and b" SET " + sets)

    def load(self, session: Session, rows: list[Row], most_bytes: int) -> bool:
        """Write all of the rows into the open transaction, or none. Return which."""
        if not (self._usable and most_bytes) or len(lines := self._lines(rows)) >= most_bytes:
            return False
        session.target.execute("SAVEPOINT bulk")
        try:
            if session.target.send_file(self._sql, lines) == (len(rows), 0):
                return True
        except SqlError as error:
            if error.transient:
                raise
        self._usable = False
        session.target.execute("ROLLBACK TO SAVEPOINT bulk")
        return False


def _takes_text(ours: Column, its: Column) -> bool:
    """Whether the target stores the very value from its bytes, with nothing to convert."""
    known = ours.type in _STRINGS | _PLAIN | literals.NUMBERED_TYPES
    return known and (ours.type_sql, ours.charset) == (its.type_sql, its.charset)


def _field(at: int, column: Column) -> str:
    if column.type in _STRINGS:  # no introducer is shorter than NULL
        return f"r[{at}][{len(literals.introducer(column))}:] or b'NULL'"
    return f"r[{at}]"


@lru_cache(maxsize=256)
def _lines_function(fields: tuple[str, ...]) -> Callable[[list[Row]], bytes]:
    line = b",".join([b"%b"] * len(fields)) + b"\n"
    body = f" return b''.join([{line!r} % ({', '.join(fields)},) for r in rows])"
    return literals.compiled("lines", ["def lines(rows):", body], {})
