"""Reading and writing the ledger's rows. Callers own the transaction."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from dm_operator.api.model import read_stored
from dm_operator.ledger.records import (
    Health,
    Lane,
    LedgerRecord,
    SubtaskRecord,
    TableRecord,
    TargetRecord,
    TaskRecord,
)
from dm_operator.ledger.schema import qualified, stored_format
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem

R = TypeVar("R", bound=LedgerRecord)
Key = tuple[Any, ...]

_ROWS_A_STATEMENT = 100


@dataclass(frozen=True)
class LedgerTable(Generic[R]):
    name: str
    columns: tuple[str, ...]
    model: type[R]
    indexed: tuple[str, ...] = ()
    """Fields of the record that are columns too, to be searched by."""
    schema: str | None = None
    """For reading another task's ledger."""

    def sql(self, target: Connection) -> str:
        return (
            TableName(self.schema, self.name).sql if self.schema else qualified(target, self.name)
        )

    def get(self, target: Connection, key: Key) -> R | None:
        return self.under(target, key).get(())

    def under(self, target: Connection, prefix: Key) -> dict[Key, R]:
        """The records whose keys begin with `prefix`, by the rest of their keys."""
        return self.where(target, dict(zip(self.columns, prefix, strict=False)))

    def where(self, target: Connection, equal: Mapping[str, object]) -> dict[Key, R]:
        rest = ", ".join([*(column for column in self.columns if column not in equal), "record"])
        values = tuple(equal.values())
        rows = target.rows(f"SELECT {rest} FROM {self.sql(target)} {_where(equal)}", values)
        return {row[:-1]: self._parse(target, row[-1], values + row[:-1]) for row in rows}

    def count(self, target: Connection, prefix: Key) -> int:
        where = _where(self.columns[: len(prefix)])
        return int(target.value(f"SELECT COUNT(*) FROM {self.sql(target)} {where}", prefix))

    def write(self, target: Connection, records: Mapping[Key, R | None]) -> None:
        """None deletes."""
        rows = [
            (*key, *(getattr(r, field) for field in self.indexed), r.model_dump_json(by_alias=True))
            for key, r in records.items()
            if r
        ]
        changes = ", ".join(f"{column} = VALUES({column})" for column in (*self.indexed, "record"))
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            some = rows[start : start + _ROWS_A_STATEMENT]
            target.execute(
                f"INSERT INTO {self.sql(target)} VALUES {', '.join(['%s'] * len(some))} "
                f"ON DUPLICATE KEY UPDATE {changes}",
                some,
            )
        for key, record in records.items():
            if record is None:
                self.delete(target, key)

    def swap(self, target: Connection, key: Key, old: R, new: R) -> bool:
        """Write `new` if the stored record is `old`."""
        texts = [record.model_dump_json(by_alias=True) for record in (new, old)]
        where = _where([*self.columns, "record"])
        sql = f"UPDATE {self.sql(target)} SET record = %s {where}"
        if target.execute(sql, [texts[0], *key, texts[1]]):
            return True
        if same := self.get(target, key) == old:  # as an earlier release spelled it
            self.write(target, {key: new})
        return same

    def delete(self, target: Connection, prefix: Key) -> None:
        where = _where(self.columns[: len(prefix)])
        target.execute(f"DELETE FROM {self.sql(target)} {where}", prefix)

    def _parse(self, target: Connection, text: str, key: Key) -> R:
        try:
            return read_stored(self.model, text)
        except (ValidationError, KeyError, TypeError):
            stored_format(target)  # raises NewerFormat if a later release has taken it over since
            raise Problem(
                "CorruptCheckpoint",
                f"the target's {self.sql(target)} has an unreadable record for {key}. Restore "
                "it from a backup, or re-create the task under another name with an empty target.",
            ) from None


def _where(columns: Iterable[str]) -> str:
    return "WHERE " + " AND ".join(f"{column} = %s" for column in columns)


_SUBTASK = ("namespace", "name", "source")
TASKS = LedgerTable("tasks", ("namespace", "name"), TaskRecord)
SUBTASKS = LedgerTable("subtasks", _SUBTASK, SubtaskRecord)
CHECKPOINTS = LedgerTable("checkpoints", (*_SUBTASK, "lane"), Lane)
SOURCE_TABLES = LedgerTable("source_tables", (*_SUBTASK, "schema_name", "table_name"), TableRecord)
TARGET_TABLES = LedgerTable(
    "target_tables", ("schema_name", "table_name"), TargetRecord, ("namespace", "name")
)
HEALTH = LedgerTable(
    "health", ("namespace", "name", "schema_name", "table_name"), Health, ("troubled",)
)


def claims(target: Connection, namespace: str, name: str) -> dict[TableName, TargetRecord]:
    found = TARGET_TABLES.where(target, {"namespace": namespace, "name": name})
    return {TableName(*key): claim for key, claim in found.items()}


def task_tables(
    target: Connection, namespace: str, name: str
) -> dict[str, dict[TableName, TableRecord]]:
    """By source, those that the task no longer lists included."""
    found: dict[str, dict[TableName, TableRecord]] = {}
    for (source, *table), record in SOURCE_TABLES.under(target, (namespace, name)).items():
        found.setdefault(source, {})[TableName(*table)] = record
    return found
