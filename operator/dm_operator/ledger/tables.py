"""Reading and writing the ledger's rows. Callers own the transaction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from dm_operator.ledger.records import (
    Lane,
    Record,
    SubtaskRecord,
    TableRecord,
    TargetRecord,
    TaskRecord,
)
from dm_operator.ledger.schema import SCHEMA
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem

R = TypeVar("R", bound=Record)
Key = tuple[Any, ...]

_ROWS_A_STATEMENT = 100


@dataclass(frozen=True)
class LedgerTable(Generic[R]):
    name: str
    columns: tuple[str, ...]
    model: type[R]

    def get(self, target: Connection, key: Key) -> R | None:
        return self.under(target, key).get(())

    def under(self, target: Connection, prefix: Key) -> dict[Key, R]:
        """The records whose keys begin with `prefix`, by the rest of their keys."""
        rest = ", ".join([*self.columns[len(prefix) :], "record"])
        rows = target.rows(f"SELECT {rest} FROM {SCHEMA}.{self.name}{self._where(prefix)}", prefix)
        return {row[:-1]: self._parse(row[-1], prefix + row[:-1]) for row in rows}

    def write(self, target: Connection, records: Mapping[Key, R | None]) -> None:
        """None deletes."""
        rows = [(*key, r.model_dump_json(by_alias=True)) for key, r in records.items() if r]
        marks = f"({', '.join(['%s'] * (len(self.columns) + 1))})"
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            some = rows[start : start + _ROWS_A_STATEMENT]
            target.execute(
                f"INSERT INTO {SCHEMA}.{self.name} VALUES {', '.join([marks] * len(some))} "
                "ON DUPLICATE KEY UPDATE record = VALUES(record)",
                [value for row in some for value in row],
            )
        for key, record in records.items():
            if record is None:
                self.delete(target, key)

    def delete(self, target: Connection, prefix: Key) -> None:
        target.execute(f"DELETE FROM {SCHEMA}.{self.name}{self._where(prefix)}", prefix)

    def _where(self, prefix: Sequence[object]) -> str:
        tests = [f"{column} = %s" for column in self.columns[: len(prefix)]]
        return " WHERE " + " AND ".join(tests) if tests else ""

    def _parse(self, text: str, key: Key) -> R:
        try:
            return self.model.model_validate_json(text)
        except (ValidationError, KeyError, TypeError):
            raise Problem(
                "CorruptCheckpoint",
                f"the target's {SCHEMA}.{self.name} has an unreadable record for {key}. Restore "
                "it from a backup, or re-create the task under another name with an empty target.",
            ) from None


_SUBTASK = ("namespace", "name", "source")
TASKS = LedgerTable("tasks", ("namespace", "name"), TaskRecord)
SUBTASKS = LedgerTable("subtasks", _SUBTASK, SubtaskRecord)
CHECKPOINTS = LedgerTable("checkpoints", (*_SUBTASK, "lane"), Lane)
SOURCE_TABLES = LedgerTable("source_tables", (*_SUBTASK, "schema_name", "table_name"), TableRecord)
TARGET_TABLES = LedgerTable("target_tables", ("schema_name", "table_name"), TargetRecord)


def claims(target: Connection) -> dict[TableName, TargetRecord]:
    """Every task's."""
    return {TableName(*key): claim for key, claim in TARGET_TABLES.under(target, ()).items()}


def task_tables(
    target: Connection, namespace: str, name: str
) -> dict[str, dict[TableName, TableRecord]]:
    """By source, those that the task no longer lists included."""
    found: dict[str, dict[TableName, TableRecord]] = {}
    for (source, *table), record in SOURCE_TABLES.under(target, (namespace, name)).items():
        found.setdefault(source, {})[TableName(*table)] = record
    return found
