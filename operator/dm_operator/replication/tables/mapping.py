"""How a source table's row becomes a row of its target table, for copy, replay and verify alike."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from dm_operator.api.shape import Shape
from dm_operator.ledger.records import Doubt, TableRecord
from dm_operator.mysql.binlog.decoder import Image
from dm_operator.mysql.compatibility import holds
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import Column, Index, TableSchema, parse_create_table
from dm_operator.mysql.schema.generated_columns import session_dependent
from dm_operator.mysql.values.compare import ordered
from dm_operator.problem import Problem
from dm_operator.replication.tables import shaping
from dm_operator.replication.tables.row_filter import RowFilter


@dataclass(frozen=True, kw_only=True)
class TableMapping:
    """A row holds the values of `source_schema.writable`, in that order.

    That schema shows a generated column as a plain one if rows are to carry its values.
    """

    source: TableName
    source_schema: TableSchema
    target: TableName
    target_schema: TableSchema
    omitted: tuple[str, ...] = ()
    """Columns, in lower case, that the target need not have."""
    carried: frozenset[str] = frozenset()
    """Those generated columns, by name."""
    shape: Shape | None = None
    translated: bool = False

    @classmethod
    def of(
        cls,
        name: TableName,
        record: TableRecord,
        target_schema: TableSchema,
        *,
        all_stored: bool = False,
    ) -> Self:
        """Without `all_stored`, rows carry only the values that the target may not compute."""
        schema = parse_create_table(record.definition)
        doubtful, name_of = {*session_dependent(schema)}, (record.shape or Shape()).name_of
        if record.translated:
            doubtful |= {c.name for c in schema.columns if c.generated and c.type != "json"}
        carried = frozenset(
            column.name
            for column in schema.columns
            if column.stored or column.name in doubtful
            if (its := target_schema.column(name_of(column.name) or ""))
            if all_stored or column.name in doubtful or not its.generated
        )
        if carried:
            plain = (replace(c, generated=None) if c.name in carried else c for c in schema.columns)
            schema = replace(schema, columns=tuple(plain))
        return cls(
            source=name,
            source_schema=schema,
            target=record.target,
            target_schema=target_schema,
            omitted=record.omitted,
            carried=carried,
            shape=record.shape,
            translated=record.translated,
        )

    def after_shaping(self) -> Self:
        """From a table that has the rows as the rule shapes them. See `project`."""
        schema = shaping.shaped(self.source, self.source_schema, self.shape)
        carried = frozenset(filter(None, map((self.shape or Shape()).name_of, self.carried)))
        return replace(self, source_schema=schema, carried=carried, shape=None)

    def project(self, image: Image) -> Image:
        pairs = zip(self.source_schema.writable, image, strict=True)
        kept = (value for column, value in pairs if column.name not in self.excluded)
        return (*kept, *shaping.constants(self.source, self.shape).values())

    @cached_property
    def relation(self) -> bytes:
        """The shaped rows, for FROM on the source."""
        if self.shape is None:
            return self.source.sql.encode()
        names = ((c.name, self.shape.name_of(c.name)) for c in self.source_schema.columns)
        listed = [f"{quote(old)} AS {quote(new)}".encode() for old, new in names if new]
        for column, value in shaping.constants(self.source, self.shape).items():
            listed.append(b"%b AS %b" % (ordered(column, value), quote(column.name).encode()))
        rest = f"{self.source.sql} WHERE {self.shape.where or 'TRUE'}) {quote(self.source.table)}"
        return b"(SELECT %b FROM %b" % (b", ".join(listed), rest.encode())

    @cached_property
    def constants(self) -> dict[Column, bytes]:
        """The target's columns that the rule adds, each with its value."""
        added = shaping.constants(self.source, self.shape).items()
        return {its: value for c, value in added if (its := self.target_schema.column(c.name))}

    @cached_property
    def excluded(self) -> frozenset[str]:
        names = (column.name for column in self.source_schema.columns)
        return frozenset(name for name in names if self.shape and not self.shape.name_of(name))

    @cached_property
    def row_filter(self) -> RowFilter | None:
        shape = self.shape
        return RowFilter(self.source, self.source_schema, shape) if shape and shape.where else None

    def needed_by_filter(self, column: str) -> bool:
        return self.shape is not None and self.shape.uses(column)

    def target_column(self, name: str) -> Column | None:
        """The column that takes the values of this column of the source table."""
        new = self.shape.name_of(name) if self.shape else name
        return self.target_schema.column(new) if new and self.source_schema.column(name) else None

    @cached_property
    def written(self) -> dict[int, Column]:
        """The target's column for each place in a row whose value it takes."""
        return {at: its for at, its in self._paired.items() if not its.generated}

    @cached_property
    def computed(self) -> dict[int, Column]:
        """The same, for the values that the target computes itself, and that should agree."""
        return {at: its for at, its in self._paired.items() if its.generated}

    @cached_property
    def _paired(self) -> dict[int, Column]:
        places = enumerate(self.source_schema.writable)
        return {at: its for at, column in places if (its := self.target_column(column.name))}

    @property
    def lacking(self) -> list[str]:
        """The source's columns that the target should have, and does not."""
        names = (c.name for c in self.source_schema.writable if c.name not in self.excluded)
        return [n for n in names if not (self.target_column(n) or n.lower() in self.omitted)]

    def miscomputed(self) -> Doubt:
        columns = list(self.computed.values())
        clauses = (
            ("MODIFY " if c.stored else f"DROP {quote(c.name)}, ADD ")
            + replace(c, generated=None, stored=False, comment="").sql
            for c in columns
        )
        how = "in each writer's time zone and locale, which the binlog does not give"
        return Doubt(
            f"the source computes {quote(columns[0].name)} "
            f"{'by the rules of another kind of server' if self.translated else how}. Before a "
            "reload, run this on the target, so that it takes the source's values: "
            f"ALTER TABLE {self.target} {', '.join(clauses)}"
        )

    @cached_property
    def key(self) -> Index | None:
        """The target's: in a merged table, the source's key may match another shard's row."""
        rows = self.source_schema.writable
        known = (replace(its, nullable=rows[at].nullable) for at, its in self.written.items())
        return self.target_schema.row_key(
            (*known, *(replace(c, nullable=False) for c in self.constants))
        )

    def check(self) -> None:
        """Raise `Problem` unless the target table can take every row without loss."""
        if cause := self.after_shaping()._misfit():
            raise Problem(
                "TargetIncompatible",
                f"{self.target} on the target cannot take the rows of {self.source}, because "
                f"{cause}. Alter the target table so that it fits.",
            )

    def _misfit(self) -> str | None:
        if self.target_schema.engine.lower() != "innodb":
            return f"its {self.target_schema.engine} engine has no transactions"
        for column in self.source_schema.columns:
            its = self.target_column(column.name)
            if column.generated:
                if its and not its.generated:
                    return f"{quote(column.name)} is a generated column only on the source"
            elif its is None:
                if column.name.lower() not in self.omitted:
                    return f"it has no column {quote(column.name)}"
            elif column.name in self.carried and its.generated:
                continue
            elif its.generated or not holds(its, column):
                return f"{its.sql} cannot hold every value of {column.sql}"
        return None if self.written else "they have no column in common"
