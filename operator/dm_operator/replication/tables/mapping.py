"""How a source table's row becomes a row of its target table, for copy, replay and verify alike."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from dm_operator.ledger.records import Doubt, TableRecord
from dm_operator.mysql.compatibility import holds
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import Column, Index, TableSchema, parse_create_table
from dm_operator.mysql.schema.generated_columns import session_dependent
from dm_operator.problem import Problem


@dataclass(frozen=True, kw_only=True)
class TableMapping:
    """A row holds the values of `source_schema.writable`, in that order.

    That schema shows a stored generated column as a plain one if rows are to carry its values.
    """

    source: TableName
    source_schema: TableSchema
    target: TableName
    target_schema: TableSchema
    omitted: tuple[str, ...] = ()
    """Columns, in lower case, that the target need not have."""
    carried: frozenset[str] = frozenset()
    """Those generated columns, by name."""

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
        doubtful = session_dependent(schema)
        carried = frozenset(
            column.name
            for column in schema.columns
            if column.stored and (its := target_schema.column(column.name))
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
        )

    def target_column(self, name: str) -> Column | None:
        """The column that takes the values of this column of the source table."""
        return self.target_schema.column(name) if self.source_schema.column(name) else None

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
        names = (column.name for column in self.source_schema.writable)
        return [n for n in names if not (self.target_column(n) or n.lower() in self.omitted)]

    def miscomputed(self) -> Doubt:
        columns = list(self.computed.values())
        plain = (replace(c, generated=None, stored=False, comment="").sql for c in columns)
        return Doubt(
            f"the source computes {quote(columns[0].name)} in each writer's time zone and locale, "
            "which the binlog does not give. Before a reload, run this on the target, so that it "
            f"takes the source's values: ALTER TABLE {self.target} MODIFY {', MODIFY '.join(plain)}"
        )

    @cached_property
    def key(self) -> Index | None:
        """The target's: in a merged table, the source's key may match another shard's row."""
        return self.target_schema.row_key(self.source_schema.writable[at] for at in self.written)

    def check(self) -> None:
        """Raise `Problem` unless the target table can take every row without loss."""
        if cause := self._misfit():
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
