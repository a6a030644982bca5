"""What a config would meet on its target: the ledger, other tasks, and tables that are there."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from dm_operator.api.changes import refusal
from dm_operator.api.config import TaskConfig
from dm_operator.api.routing import Router
from dm_operator.ledger import schema
from dm_operator.ledger.identity import check_start
from dm_operator.ledger.records import (
    Phase,
    SubtaskRecord,
    TableRecord,
    Tables,
    TargetRecord,
    edited,
)
from dm_operator.ledger.tables import CHECKPOINTS, SUBTASKS, TARGET_TABLES, TASKS
from dm_operator.mysql import inspect
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.grants import Grants
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.position import Position
from dm_operator.mysql.schema import IndexKind, TableSchema, parse_create_table
from dm_operator.precheck import servers
from dm_operator.precheck.report import Report
from dm_operator.precheck.scope import serial
from dm_operator.problem import Problem
from dm_operator.replication.tables import admission, foreign_keys, selection, shaping
from dm_operator.replication.tables.mapping import TableMapping
from dm_operator.replication.tables.upgrade import upgraded_task_tables

# A syntax error, or an unknown name, which may pass for that of a stored function.
_NOT_UNDERSTOOD = (1064, 1046, 1054, 1305, 1370, 1582, 1630)


class TargetCheck:
    def __init__(
        self,
        config: TaskConfig,
        server: Connection,
        report: Report,
        task_exists: Callable[[str, str], bool],
    ) -> None:
        self.server = server
        self._config = config
        self._report = report
        self._task_exists = task_exists
        self._task = (config.namespace, config.name)
        self.facts = servers.check_target(server, report)
        self._grants = Grants.of(server)
        self._has_ledger = False
        with report.checking("target"):
            ledger = TableName(config.checkpoint_schema, "format")
            self._has_ledger = (
                not self._grants.lacks(["SELECT"], ledger) and schema.stored_format(server) > 0
            )
        self.stored = TASKS.get(server, self._task) if self._has_ledger else None
        self._tables = upgraded_task_tables(server, *self._task) if self._has_ledger else {}
        self.reloading = self.stored is not None and serial(config) > self.stored.reload_serial
        self._spellings: dict[str, TableName] = {}
        self._targets: set[TableName] = set()

    def history(self, old: TaskConfig | None) -> None:
        """The target remembers a task that Kubernetes has forgotten, and the other way round."""
        config = self._config
        if self.stored:
            if problem := refusal(self.stored.config, config, unproven=config.source_names):
                raise problem
            for each in config.sources:
                check_start(each.name, self.started(each.name), each.start_from)
            for source in self._tables.keys() & config.source_names:
                selection.check_parents_stay(self._tables[source], Router(config, source))
        elif old and (old.target.host, old.target.port) != (config.target.host, config.target.port):
            if serial(config) <= serial(old) or (config.reload and config.reload.tables):
                raise selection.checkpoints_missing(serial(old))
            self.reloading = True

    def started(self, source: str) -> SubtaskRecord | None:
        return SUBTASKS.get(self.server, (*self._task, source)) if self.stored else None

    def checkpoints(self, source: str) -> list[Position]:
        lanes = CHECKPOINTS.under(self.server, (*self._task, source)).values()
        return [lane.position for lane in lanes if lane.position]

    def known(self, source: str, router: Router) -> Tables:
        """The source's records, as the config would leave them."""
        known: Tables = self._tables.get(source, {})
        known = edited(known, selection.rerouted(known, router))
        return selection.reloaded(known, set(filter(self.empties, selection.written(known))))

    def empties(self, target: TableName) -> bool:
        return self._reloads(target) or target in self._reshaped

    def _reloads(self, target: TableName) -> bool:
        return self.reloading and selection.reloads(self._config.reload, target)

    @cached_property
    def _reshaped(self) -> set[TableName]:
        found = set[TableName]()
        for source in self._tables.keys() & self._config.source_names:
            tables, router = self._tables[source], Router(self._config, source)
            for target in (its := selection.reshaped(tables, router)):
                if not self._reloads(target):
                    selection.check_may_empty(target, self.claim(target), tables, router)
            found |= its
        return found

    def claim(self, target: TableName) -> TargetRecord | None:
        return TARGET_TABLES.get(self.server, target) if self._has_ledger else None

    def definition(self, target: TableName) -> str | None:
        return (
            inspect.definition(self.server, target) if target.sql.lower() in self._present else None
        )

    def route(self, target: TableName) -> None:
        """Whether the task may write that table."""
        if target in self._targets:
            return
        self._targets.add(target)
        other = self._spellings.setdefault(target.sql.lower(), target)
        if self.facts.lower_case_names and other != target:
            raise admission.same_but_for_case(other, target)
        servers.check_writable(self.server, self._grants, target)
        claim = self.claim(target)
        foreign = claim and not claim.released and not claim.held_by(*self._task)
        if claim and foreign and self._task_exists(claim.namespace, claim.name):
            raise selection.target_taken(target, claim.namespace, claim.name)

    def admit(self, name: TableName, record: TableRecord, router: Router, *, copies: bool) -> None:
        """What the worker would find when it admits the table."""
        target, own = record.target, parse_create_table(record.definition)
        keys = shaping.shaped_keys(name, own.foreign_keys_in(name.schema), router.shape)
        table = replace(shaping.shaped_schema(name, record), foreign_keys=keys)
        if target in record.left and inspect.has_rows(self.server, target):
            raise selection.stale_rows(name, target)
        admission.check_storable(name, record, self.server.dialect)
        existing = self.definition(target)
        if existing is None:
            self._check_creatable(name, table, target)
            if record.translated:
                self._check_understood(name, table, target)
            return
        with self._report.checking(f"target: {target.plain}"):
            self._check_no_triggers(target)
        if self.claim(target) or not copies or router.fans_in(name):
            return  # the task may yet alter it, or it stands at an earlier position
        on_target = parse_create_table(existing)
        TableMapping.of(name, record, on_target).check()
        its = on_target.foreign_keys_in(target.schema)
        foreign_keys.check_cascades_kept(name, keys, target, its, router.route)
        foreign_keys.check_no_other_cascades(name, keys, target, its)
        if not self.empties(target) and inspect.has_rows(self.server, target):
            admission.check_keyed(name, record, existing)

    def reload(self) -> list[TableName]:
        """The tables that it empties."""
        config = self._config
        if not (self.reloading and config.reload):
            return sorted(self._reshaped)
        queued = [
            record
            for source in self._tables
            for record in selection.reloaded_shards(config.reload, source, self._tables).values()
            if record.refill
        ]
        if config.reload.shards and not queued:
            raise Problem("InvalidSpec", "reload.shards names no table of the task. Correct it.")
        written = self._targets | {
            record.target
            for source, tables in self._tables.items()
            for record in tables.values()
            if source in config.source_names and record.phase is not Phase.RELEASED
        }
        for table in config.reload.tables or ():
            if (name := TableName(table.schema_, table.table)) not in written:
                raise Problem(
                    "InvalidSpec",
                    f"reload.tables names {name}, which this task does not write. "
                    "Name tables as they are called on the target.",
                )
        for source in self._tables.keys() & config.source_names:
            known = self._tables[source]
            routed = edited(known, selection.rerouted(known, Router(config, source)))
            selection.check_reload(config.reload, routed)
        return sorted(filter(self.empties, written))

    def _check_creatable(self, name: TableName, table: TableSchema, target: TableName) -> None:
        admission.check_creatable(name, table, target, self.server.dialect)
        if table.foreign_keys:
            servers.check_writable(self.server, self._grants, target, "REFERENCES")
        if self._requires_key and all(i.kind is not IndexKind.PRIMARY for i in table.indexes):
            raise Problem(
                "TargetMisconfigured",
                f"{name} has no primary key, and the target refuses such tables. Add one on the "
                "source, or set sql_require_primary_key to OFF on the target.",
            )
        used = {table.collation, *(column.collation for column in table.columns)}
        if unknown := sorted(filter(None, used - self._collations)):
            raise Problem(
                "TargetIncompatible",
                f"{name} uses the collation {unknown[0]}, which the target lacks. Create {target} "
                "on the target yourself, with a collation that it has.",
            )

    def _check_understood(self, name: TableName, table: TableSchema, target: TableName) -> None:
        """Another dialect's expressions and partitions, tried without creating anything."""
        row = ", ".join(f"NULL AS {quote(column.name)}" for column in table.columns)
        tried = [f"SELECT {each} FROM (SELECT {row}) t" for each in table.expressions]
        try:
            for statement in (*tried, *[table.create_sql(target)] * bool(table.partitioning)):
                self.server.execute("PREPARE dm_operator FROM %s", [statement])
        except SqlError as error:
            if error.code not in _NOT_UNDERSTOOD:
                return
            raise Problem(
                "TargetIncompatible",
                f"{name} has an expression or partitions that the target does not understand. "
                f"Create {target} on the target yourself, in its own words.",
            ) from None

    def _check_no_triggers(self, target: TableName) -> None:
        """The probe needs some other schema that the account may write."""
        if not self._grants.lacks(["TRIGGER"], target):
            found = admission.lists_triggers(self.server, target)
        else:
            elsewhere = next((s for s in self._writable_schemas if s != target.schema), None)
            found = elsewhere is not None and admission.has_triggers(self.server, target, elsewhere)
        if found:
            raise Problem(*admission.triggers_found(target))

    @cached_property
    def _present(self) -> set[str]:
        return {name.sql.lower() for name in inspect.list_tables(self.server)}

    @cached_property
    def _writable_schemas(self) -> list[str]:
        schemas = set(inspect.database_collations(self.server)) - {
            "information_schema",
            "performance_schema",
        }
        found = (s for s in schemas if not self._grants.lacks(servers.WRITING, TableName(s, "")))
        return sorted(found, key=lambda name: name != self._config.checkpoint_schema)

    @cached_property
    def _requires_key(self) -> bool:
        return "ON" in inspect.variables(self.server, "sql_require_primary_key").values()

    @cached_property
    def _collations(self) -> set[str]:
        return inspect.collations(self.server)
