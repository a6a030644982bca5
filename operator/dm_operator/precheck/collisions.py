"""Whether the tables that go to one target table fit together, and with what is there already."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise, permutations

from dm_operator.api.config import TaskConfig
from dm_operator.api.results import Severity
from dm_operator.api.task import OnDuplicate, ShardMode
from dm_operator.mysql import inspect
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import Shard, TableName, quote
from dm_operator.mysql.schema import INTEGER_BITS, TableSchema, parse_create_table
from dm_operator.precheck.report import Report
from dm_operator.precheck.source import Checked
from dm_operator.precheck.target import TargetCheck
from dm_operator.problem import Problem
from dm_operator.replication.tables.shaping import shaped_schema
from dm_operator.sharding import members
from dm_operator.sharding.decide import Accept, Conflict, decide
from dm_operator.sharding.record import MergeRecord

_SAMPLE = 500
_MOST_PAIRS = 200


@dataclass(frozen=True)
class _Table:
    label: str
    server: Connection
    name: TableName
    schema: TableSchema
    shard: Shard | None = None
    shaped: bool = False

    def keys(self, rest: str, values: Sequence[object] = ()) -> list[tuple[object, ...]]:
        select = f"SELECT {self.key} FROM {self.name.sql} ".replace("%", "%%")
        return self.server.rows(select + rest.format(self.key.replace("%", "%%")), values)

    @property
    def key(self) -> str:
        return ", ".join(quote(column.name) for column in self.schema.key)


def check(
    report: Report, config: TaskConfig, sources: Sequence[Checked], there: TargetCheck | None
) -> None:
    groups: dict[TableName, list[_Table]] = {}
    for checked in (each for each in sources if each.copies):
        for name, record in checked.new.items():
            with contextlib.suppress(Problem):  # an unreadable definition is a blocker already
                label, schema = (
                    f"{name} of source {checked.name}",
                    shaped_schema(name, record),
                )
                table = _Table(
                    label,
                    checked.scene.source,
                    name,
                    schema,
                    Shard(checked.name, name),
                    bool(record.shape),
                )
                groups.setdefault(record.target, []).append(table)
    for target, shards in groups.items():
        subject = f"target: {target.plain}"
        with report.checking(subject):
            existing = _existing(report, subject, target, there) if there else None
            _check_definitions(config.shard_mode, target, shards, existing)
            filled = (
                existing
                and there
                and not there.empties(target)
                and inspect.has_rows(there.server, target)
            )
            _check_keys(
                report, subject, config, [*shards, existing] if existing and filled else shards
            )


def _existing(report: Report, subject: str, name: TableName, there: TargetCheck) -> _Table | None:
    if (text := there.definition(name)) is None:
        return None
    if not there.claim(name):
        filled = inspect.has_rows(there.server, name)
        message = f"the target already has {name}, which is empty. The task will use it as it is."
        if filled:
            message = (
                f"the target already has {name}, with rows that will stay beside the copied ones. "
                f"If nothing needs them, run there: TRUNCATE TABLE {name}."
            )
        report.add(Severity.WARNING if filled else Severity.NOTE, subject, "TargetExists", message)
    return _Table(f"{name} on the target", there.server, name, parse_create_table(text))


def _check_definitions(
    mode: ShardMode, target: TableName, shards: list[_Table], existing: _Table | None
) -> None:
    """By the rules that the workers follow when one shard joins another."""
    kinds = list(
        {replace(t.schema, foreign_keys=(), checks=(), comment=""): t for t in shards}.values()
    )
    pairs = islice(permutations(kinds, min(2, len(kinds))), _MOST_PAIRS)
    for pair in pairs if len(shards) > 1 and mode is not ShardMode.UNCOORDINATED else ():
        record = MergeRecord.create(target, (existing or pair[0]).schema)
        for table in pair:
            assert table.shard
            decision = decide(members.arrive(record, table.shard, table.schema), mode)
            if isinstance(decision, Conflict):
                raise Problem("SchemaConflict", decision.clashes[0].message)
            if not isinstance(decision, Accept):
                break
            record = decision.record


def _check_keys(report: Report, subject: str, config: TaskConfig, tables: list[_Table]) -> None:
    """Only neighbours, and only a sample of each, so that the cost does not grow with the rows."""
    key = [column.name.lower() for column in tables[0].schema.key]
    if (
        len(tables) < 2
        or any(table.shaped for table in tables)
        or not key
        or any([c.name.lower() for c in t.schema.key] != key for t in tables)
    ):
        return
    counted = all(len(key) == 1 and t.schema.key[0].type in INTEGER_BITS for t in tables)
    spans = [(table, _span(table) if counted else (0, 0)) for table in tables]
    ordered = sorted(((span, table) for table, span in spans if span), key=lambda each: each[0])
    widest = ordered[0] if ordered else None
    for _, ((low, high), table) in pairwise(ordered):
        assert widest
        (_, reach), earlier = widest
        widest = ((low, high), table) if high >= reach else widest
        if low > reach:
            continue
        sample = table.keys(f"ORDER BY {{}} LIMIT {_SAMPLE}")
        shared = sample and earlier.keys("WHERE ({}) IN %s LIMIT 1", [sample])
        if shared or counted:
            stops = shared and config.load.on_duplicate is OnDuplicate.ERROR
            what = (
                "have rows with the same key"
                if shared
                else f"both have keys from {low} to {min(high, reach)}"
            )
            message = (
                f"{earlier.label} and {table.label} {what}, and the target can keep one row for "
                f"each key. {_fix(earlier, table)}"
            )
            report.add(
                Severity.BLOCKER if stops else Severity.WARNING, subject, "KeysCollide", message
            )
            if shared:
                return


def _span(table: _Table) -> tuple[int, int] | None:
    [(low, high)] = table.server.rows(
        f"SELECT MIN({table.key}), MAX({table.key}) FROM {table.name.sql}"
    )
    return None if low is None else (low, high)


def _fix(*tables: _Table) -> str:
    if there := next((table for table in tables if table.shard is None), None):
        return f"Run there: TRUNCATE TABLE {there.name}. Or set: load: {{onDuplicate: Replace}}"
    return (
        "To keep both, add to their rule: columns: {add: [{name: shard, type: VARCHAR(191), "
        'value: "{source}.{schema}.{table}", inKey: true}]}'
    )
