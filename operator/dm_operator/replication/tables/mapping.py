"""How one source table's rows are written to its target table: the columns, the key, the SQL."""

from collections.abc import Callable, Collection, Sequence
from operator import itemgetter

from dm_operator.mysql.compatibility import holds
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import Column, IndexKind, IndexPart, TableSchema
from dm_operator.mysql.values.compare import exact_match
from dm_operator.mysql.values.literals import Row
from dm_operator.problem import Problem

PartialRow = Sequence[bytes | None]


class Binding:
    """Raises `Problem` unless the target table can take every row without loss."""

    def __init__(
        self,
        name: TableName,
        schema: TableSchema,
        target: TableName,
        target_schema: TableSchema,
        *,
        omitted: Collection[str] = (),
    ) -> None:
        self.name = name
        self.target = target
        self.columns = schema.writable
        self._target_schema = target_schema
        self._written = _written(name, schema, target, target_schema, omitted)
        self._names = [quote(column.name).encode() for column in self.columns]
        self._table = target.sql.encode()
        self._enums = [i for i in self._written if self.columns[i].type == "enum"]
        self.key, primary = _identity(self.columns, target_schema)
        self.key_of: Callable[[Row], object] = itemgetter(*self.key or self._written)
        # A scan would wait for other shards' rows, and the optimizer scans small tables.
        self._keyed = self._table + b" FORCE INDEX (PRIMARY)" * primary
        self.target_has_more = len(target_schema.writable) > len(self._written)
        self.upserts = bool(self.key) and _collides_only_by_key(target_schema)

    def outgrown_by(self, target_schema: TableSchema) -> bool:
        """Whether the target table has changed so that replacing rows is no longer safe."""
        if self.upserts and _unique(target_schema) != _unique(self._target_schema):
            return True
        return any(not self._target_schema.column(c.name) for c in target_schema.writable)

    def insert_head(self, verb: bytes = b"INSERT") -> bytes:
        names = b",".join(self._names[i] for i in self._written)
        return b"%b INTO %b (%b) VALUES " % (verb, self._table, names)

    def keep_existing(self) -> bytes:
        """Unlike INSERT IGNORE, this hides no error but a duplicate."""
        name = self._names[self._written[0]]
        return b" ON DUPLICATE KEY UPDATE %b = %b" % (name, name)

    def overwrite_existing(self) -> bytes:
        # VALUES() is deprecated, but TiDB has no row alias.
        names = (self._names[i] for i in self._written)
        return b" ON DUPLICATE KEY UPDATE " + b",".join(b"%b=VALUES(%b)" % (n, n) for n in names)

    def values(self, rows: Collection[Row]) -> list[bytes]:
        """Each row's values, without the parentheses."""
        if len(self._written) == len(self.columns):
            return list(map(b",".join, rows))
        return [b",".join([row[i] for i in self._written]) for row in rows]

    def needs_leniency(self, rows: Collection[PartialRow]) -> bool:
        """Strict mode refuses the empty ENUM value that a lenient source stores for a bad one."""
        return any(row[i] == b"0" for i in self._enums for row in rows)

    def delete_keys(self, rows: Collection[Row]) -> bytes:
        if len(self.key) == 1:
            (i,) = self.key
            where = b"%b IN (%b)" % (self._names[i], b",".join([row[i] for row in rows]))
        else:
            where = b" OR ".join([b"(%b)" % self._where(row) for row in rows])
        return b"DELETE %b FROM %b WHERE %b" % (self._table, self._keyed, where)

    def insert(self, row: PartialRow) -> bytes:
        """For a row image that leaves some columns to their defaults."""
        for i in self._written:
            mine, theirs = self.columns[i], self._target_schema.column(self.columns[i].name)
            if row[i] is None and (theirs is None or theirs.default != mine.default):
                raise self._partial(f"the target has another default for {quote(mine.name)}")
        given = [(self._names[i], value) for i in self._written if (value := row[i]) is not None]
        names, values = b",".join(n for n, _ in given), b",".join(v for _, v in given)
        return b"INSERT INTO %b (%b) VALUES (%b)" % (self._table, names, values)

    def update(self, before: PartialRow, after: PartialRow) -> bytes:
        # A column that is set to itself is not stamped by ON UPDATE CURRENT_TIMESTAMP.
        changes = b",".join(
            b"%b=%b" % (self._names[i], after[i] or self._names[i]) for i in self._written
        )
        return b"UPDATE %b SET %b WHERE %b LIMIT 1" % (self._keyed, changes, self._where(before))

    def delete(self, before: PartialRow) -> bytes:
        if self.key:
            return b"DELETE %b FROM %b WHERE %b" % (self._table, self._keyed, self._where(before))
        return b"DELETE FROM %b WHERE %b LIMIT 1" % (self._table, self._where(before))

    def _where(self, row: PartialRow) -> bytes:
        tests = []
        for i in self.key or self._written:
            value, column = row[i], self.columns[i]
            if value is None:
                raise self._partial(f"it lacks {quote(column.name)}, which identifies the row")
            stored = self._target_schema.column(column.name) or column
            tests.append(
                b"%b=%b" % (self._names[i], value) if self.key else exact_match(stored, value)
            )
        return b" AND ".join(tests)

    def _partial(self, cause: str) -> Problem:
        return Problem(
            "PartialRowImage",
            f"a partial row image of {self.name} cannot be applied: {cause}. Keep "
            "binlog_row_image=FULL on every connection, and raise reload.serial for this table.",
        )


def _written(
    name: TableName,
    schema: TableSchema,
    target: TableName,
    target_schema: TableSchema,
    omitted: Collection[str],
) -> list[int]:
    def refuse(cause: str) -> Problem:
        return Problem(
            "TargetIncompatible",
            f"{target} cannot take the rows of {name}: {cause}. Alter the target table to fit.",
        )

    if target_schema.engine.lower() != "innodb":
        raise refuse(f"its {target_schema.engine} engine has no transactions")
    written = []
    for i, column in enumerate(schema.writable):
        theirs = target_schema.column(column.name)
        if theirs is None and column.name.lower() in omitted:
            continue
        if theirs is None:
            raise refuse(f"it has no column {quote(column.name)}")
        if theirs.generated or not holds(theirs, column):
            raise refuse(f"{theirs.sql} cannot hold every value of {column.sql}")
        written.append(i)
    for column in schema.columns:
        theirs = target_schema.column(column.name)
        if column.generated and theirs and not theirs.generated:
            raise refuse(f"{quote(column.name)} is generated on the source, but not there")
    if not written:
        raise refuse("they have no column in common")
    return written


def _identity(columns: Sequence[Column], target: TableSchema) -> tuple[tuple[int, ...], bool]:
    """Which columns find exactly one row, and whether they are the primary key.

    The target's key counts: in a merged table, the source's may match another shard's row.
    """
    usable = {column.name.lower(): i for i, column in enumerate(columns) if not column.nullable}
    if index := target.unique_within(usable):
        return tuple(usable[name] for name in index.names), index.kind is IndexKind.PRIMARY
    return (), False


def _unique(target: TableSchema) -> list[tuple[IndexPart, ...]]:
    return [index.parts for index in target.indexes if index.unique]


def _collides_only_by_key(target: TableSchema) -> bool:
    """Otherwise an upsert could overwrite a row that is not its own."""
    keys = _unique(target)
    return len(keys) == 1 and not any(part.prefix for part in keys[0])
