"""How a source table's row becomes a row of its target table, for copy, replay and verify alike."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from dm_operator.ledger.records import TableRecord
from dm_operator.mysql.compatibility import holds
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import Column, Index, TableSchema, parse_create_table
from dm_operator.problem import Problem


@dataclass(frozen=True, kw_only=True)
class TableMapping:
    """A row holds the values of `source_schema.writable`, in that order."""

    source: TableName
    source_schema: TableSchema
    target: TableName
    target_schema: TableSchema
    omitted: tuple[str, ...] = ()
    """Columns, in lower case, that the target need not have."""

    @classmethod
    def of(cls, name: TableName, record: TableRecord, target_schema: TableSchema) -> Self:
        return cls(
            source=name,
            source_schema=parse_create_table(record.definition),
            target=record.target,
            target_schema=target_schema,
            omitted=record.omitted,
        )

    def target_column(self, name: str) -> Column | None:
        """The column that takes the values of this column of the source table."""
        return self.target_schema.column(name) if self.source_schema.column(name) else None

    @cached_property
    def written(self) -> dict[int, Column]:
        """The target's column for each place in a row whose value it takes."""
        places = enumerate(self.source_schema.writable)
        return {at: its for at, column in places if (its := self.target_column(column.name))}

    @cached_property
    def key(self) -> Index | None:
        """The target's: in a merged table, the source's key may match another shard's row."""
        return self.target_schema.row_key(self.source_schema.writable)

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
            elif its.generated or not holds(its, column):
                return f"{its.sql} cannot hold every value of {column.sql}"
        return None if self.written else "they have no column in common"
