"""The statements that write one source table's rows to its target table."""

from collections.abc import Callable, Collection, Sequence
from operator import itemgetter

from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import INTEGER_BITS, IndexKind, IndexPart, TableSchema
from dm_operator.mysql.values.compare import exact_match
from dm_operator.mysql.values.literals import DATE_TYPES, NULL, SHORT_STRING_TYPES, Row
from dm_operator.problem import Problem
from dm_operator.replication.tables.mapping import TableMapping

PartialRow = Sequence[bytes | None]
_SIFTED = {*INTEGER_BITS, "decimal"} | DATE_TYPES | SHORT_STRING_TYPES


class TableDml:
    """Raises `Problem` unless the target table can take every row without loss.

    With `whole_row`, a row is found by all its values, since its key may be another row's.
    """

    def __init__(self, mapping: TableMapping, *, whole_row: bool = False) -> None:
        mapping.check()
        self.mapping = mapping
        self._whole_row = whole_row
        self.name = mapping.source
        self.target = mapping.target
        self.columns = mapping.source_schema.writable
        self._target_schema = target_schema = mapping.target_schema
        self._written = mapping.written
        self._names = {i: quote(column.name).encode() for i, column in self._written.items()}
        self._table = mapping.target.sql.encode()
        self._enums = [i for i in self._written if self.columns[i].type == "enum"]
        places = {column.name.lower(): i for i, column in self._written.items()}
        self.key = tuple(places[n] for n in mapping.key.names if n in places) if mapping.key else ()
        self._constants = {quote(c.name).encode(): v for c, v in mapping.constants.items()}
        self.own = b"".join(b"%b=%b AND " % pair for pair in self._constants.items())
        """Begins each WHERE, so that it finds no other shard's rows."""
        self.key_of: Callable[[Row], object] = itemgetter(*self.key or self._written)
        primary = mapping.key is not None and mapping.key.kind is IndexKind.PRIMARY
        # A scan would wait for other shards' rows, and the optimizer scans small tables.
        self._keyed = self._table + b" FORCE INDEX (PRIMARY)" * primary
        self.target_has_more = len(target_schema.writable) > len(self._written) + len(
            self._constants
        )
        self.counter = next((i for i, c in self._written.items() if c.auto_increment), None)
        self.computes = bool(
            target_schema.checks
            or any(column.generated for column in target_schema.columns)
            or any(part.expression for index in target_schema.indexes for part in index.parts)
        )
        self.upserts = bool(self.key) and _collides_only_by_key(target_schema)

    def outgrown_by(self, target_schema: TableSchema) -> bool:
        """Whether the target table has changed so that replacing rows is no longer safe."""
        if self.upserts and _unique(target_schema) != _unique(self._target_schema):
            return True
        return any(not self._target_schema.column(c.name) for c in target_schema.writable)

    def insert_head(self, verb: bytes = b"INSERT") -> bytes:
        names = b",".join([*self._names.values(), *self._constants])
        return b"%b INTO %b (%b) VALUES " % (verb, self._table, names)

    def keep_existing(self) -> bytes:
        """Unlike INSERT IGNORE, this hides no error but a duplicate."""
        name = self._names[min(self._written)]
        return b" ON DUPLICATE KEY UPDATE %b = %b" % (name, name)

    def overwrite_existing(self) -> bytes:
        # VALUES() is deprecated, but TiDB has no row alias.
        names = (*self._names.values(), *self._constants)
        return b" ON DUPLICATE KEY UPDATE " + b",".join(b"%b=VALUES(%b)" % (n, n) for n in names)

    def values(self, rows: Collection[Row]) -> list[bytes]:
        """Each row's values, without the parentheses."""
        added = tuple(self._constants.values())
        if len(self._written) < len(self.columns):
            return [b",".join((*[row[i] for i in self._written], *added)) for row in rows]
        return [b",".join(row + added) for row in rows] if added else list(map(b",".join, rows))

    def needs_leniency(self, rows: Collection[PartialRow]) -> bool:
        """Strict mode refuses the empty ENUM value that a lenient source stores for a bad one."""
        return any(row[i] == b"0" for i in self._enums for row in rows)

    def delete_keys(self, rows: Collection[Row]) -> bytes:
        if len(self.key) == 1:
            (i,) = self.key
            where = b"%b%b IN (%b)" % (
                self.own,
                self._names[i],
                b",".join([row[i] for row in rows]),
            )
        else:
            where = b" OR ".join([b"(%b)" % self._where(row) for row in rows])
        return b"DELETE %b FROM %b WHERE %b" % (self._table, self._keyed, where)

    def insert(self, row: PartialRow) -> bytes:
        """For a row image that leaves some columns to their defaults."""
        for i, column in self._written.items():
            if row[i] is None and column.default != self.columns[i].default:
                raise self.partial(f"the target has another default for {quote(column.name)}")
        given = [(self._names[i], value) for i in self._written if (value := row[i]) is not None]
        given += self._constants.items()
        names, values = b",".join(n for n, _ in given), b",".join(v for _, v in given)
        return b"INSERT INTO %b (%b) VALUES (%b)" % (self._table, names, values)

    def update(self, before: PartialRow, after: PartialRow) -> bytes:
        # A column that is set to itself is not stamped by ON UPDATE CURRENT_TIMESTAMP.
        changes = b",".join(
            b"%b=%b" % (self._names[i], after[i] or self._names[i]) for i in self._written
        )
        return b"UPDATE %b SET %b WHERE %b LIMIT 1" % (self._keyed, changes, self._where(before))

    def delete(self, before: PartialRow, copies: int = 1) -> bytes:
        if self.key:
            return b"DELETE %b FROM %b WHERE %b" % (self._table, self._keyed, self._where(before))
        return b"DELETE FROM %b WHERE %b LIMIT %d" % (self._table, self._where(before), copies)

    def finding(self, rows: Sequence[Row]) -> tuple[bytes, list[bytes]]:
        """Without a key: a test that is quick to fail for most other rows, and one for each row."""
        sieve = [
            b"%b IN (%b)" % (self._names[i], b",".join(values))
            for i, column in self._written.items()
            if column.type in _SIFTED and NULL not in (values := {row[i] for row in rows})
        ]
        return b" AND ".join(sieve) or b"TRUE", [self._where(row) for row in rows]

    def count_each(self, sieve: bytes, tests: Sequence[bytes]) -> bytes:
        cases = b" ".join(b"WHEN %b THEN %d" % (test, n) for n, test in enumerate(tests))
        return b"SELECT CASE %b END, COUNT(*) FROM %b WHERE %b GROUP BY 1" % (
            cases,
            self._table,
            sieve,
        )

    def delete_within(self, where: bytes) -> bytes:
        return b"DELETE FROM %b WHERE %b%b" % (self._table, self.own, where)

    def miscomputed(self, rows: Sequence[PartialRow]) -> bytes:
        """Finds one of these rows for which the target has computed another value."""
        tests = []
        for row in rows:
            given = [(c, value) for i, c in self.mapping.computed.items() if (value := row[i])]
            same = b" AND ".join(exact_match(*pair) for pair in given) or b"TRUE"
            tests.append(b"(%b AND (%b) IS NOT TRUE)" % (self._where(row), same))
        return b"SELECT 1 FROM %b WHERE %b LIMIT 1" % (self._table, b" OR ".join(tests))

    def _where(self, row: PartialRow) -> bytes:
        tests = []
        for i in self.key or self._written:
            value, column = row[i], self._written[i]
            if value is None:
                raise self.partial(f"it lacks {quote(column.name)}, which identifies the row")
            tests.append(
                b"%b=%b" % (self._names[i], value) if self.key else exact_match(column, value)
            )
        if self.key and self._whole_row:
            tests += [exact_match(c, value) for i, c in self._written.items() if (value := row[i])]
        return self.own + b" AND ".join(tests)

    def partial(self, cause: str) -> Problem:
        return Problem(
            "PartialRowImage",
            f"a partial row image of {self.name} cannot be applied: {cause}. Keep "
            "binlog_row_image=FULL on every connection, and raise reload.serial for this table.",
        )


def _unique(target: TableSchema) -> list[tuple[IndexPart, ...]]:
    return [index.parts for index in target.indexes if index.unique]


def _collides_only_by_key(target: TableSchema) -> bool:
    """Otherwise an upsert could overwrite a row that is not its own."""
    keys = _unique(target)
    return len(keys) == 1 and not any(part.prefix for part in keys[0])
