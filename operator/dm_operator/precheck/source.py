"""What a config would meet on one of its sources."""

from collections.abc import Collection
from dataclasses import dataclass

from dm_operator.api.config import TaskConfig
from dm_operator.api.routing import Router
from dm_operator.api.rules import Columns
from dm_operator.api.task import Mode
from dm_operator.ledger.identity import blaming_start, check_resumable, start_position
from dm_operator.ledger.records import Phase, TableRecord, Tables
from dm_operator.mysql import inspect
from dm_operator.mysql.binlog.problems import Rewound
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.dialects import speak_alike
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.position import Position
from dm_operator.mysql.schema import parse_create_table
from dm_operator.mysql.values.select import check_readable
from dm_operator.precheck import servers
from dm_operator.precheck.report import Report
from dm_operator.precheck.target import TargetCheck
from dm_operator.problem import Problem
from dm_operator.replication.checks import CHECKS
from dm_operator.replication.checks.scene import Scene
from dm_operator.replication.tables import selection, shaping
from dm_operator.replication.tables.row_filter import check_condition
from dm_operator.replication.tables.tracked import helper_for


@dataclass(frozen=True, kw_only=True)
class Checked:
    name: str
    scene: Scene
    routes: dict[TableName, TableName]
    new: dict[TableName, TableRecord]
    """The tables that the task has no rows of yet."""
    copies: bool


def check_source(
    config: TaskConfig, name: str, source: Connection, target: TargetCheck | None, report: Report
) -> Checked:
    """Without a `target`, it checks what it can."""
    subject, router = f"source {name}", Router(config, name)
    facts = servers.check_source(source, report, subject)
    scene = Scene(source, router, target.facts.uuid if target else "unknown")
    for check in CHECKS:
        with report.checking(subject):
            check(scene)
    known: Tables = target.known(name, router) if target else {}
    routes = selection.selected((t for t in scene.tables if not helper_for(t, known)), router)
    started = target and target.started(name)
    copies = config.mode is not Mode.INCREMENTAL or bool(target and (started or target.reloading))
    translated = bool(target and not speak_alike(source.dialect, target.server.dialect))
    new = {}
    for table, to in routes.items():
        if target:
            with report.checking(f"target: {to.plain}"):
                target.route(to)
        if table in known and known[table].tracked:
            continue
        with report.checking(f"{subject}: {table.plain}"):
            if text := inspect.definition(source, table):
                left = known[table].left if table in known else ()
                shape = shaping.wanted(table, known.get(table), router)
                new[table] = TableRecord(
                    followed=known[table].followed if table in known else (),
                    former_columns=known[table].former_columns if table in known else (),
                    phase=Phase.COPYING,
                    target=to,
                    definition=text,
                    translated=translated,
                    left=left,
                    shape=shape,
                )
    checked = Checked(name=name, scene=scene, routes=routes, new=new, copies=copies)
    for table in new:
        _check_table(checked, table, target, report)
    with report.checking(subject):
        _check_named_columns(router, {**known, **new}, new)
    with report.checking(subject):
        if target and started and any(record.tracked for record in known.values()):
            positions = [] if config.mode is Mode.FULL else target.checkpoints(name)
            if started.rewound == facts.uuid:
                raise Rewound(next(iter(positions), "its checkpoint"))
            _check_positions(source, positions, same_server=facts.uuid == started.server_uuid)
        elif (start_from := config.source(name).start_from) and not copies:
            with blaming_start(start := start_position(start_from, current_position(source))):
                _check_positions(source, [start], same_server=True)
    return checked


def _check_table(
    checked: Checked, name: TableName, target: TargetCheck | None, report: Report
) -> None:
    subject, record, router = (
        f"source {checked.name}: {name.plain}",
        checked.new[name],
        checked.scene.router,
    )
    with report.checking(subject):
        table = parse_create_table(record.definition)
        with report.checking(subject):
            selection.check_source_table(
                name, table, table.foreign_keys_in(name.schema), checked.routes
            )
        if table.unportable:
            return
        with report.checking(subject):
            check_readable(table)
            selection.check_not_leftover(name, router)
        shaping.shaped_schema(name, record)
        shaping.check_no_renamed_exclusion(name, record)
        if record.shape and record.shape.where:
            check_condition(checked.scene.source, name, table, record.shape)
        if target and selection.transactional(table):
            target.admit(name, record, router, copies=checked.copies)


def _check_named_columns(router: Router, tables: Tables, new: Collection[TableName]) -> None:
    """After a typo in columns.exclude, a secret would be copied."""
    by_rule: dict[Columns, list[TableName]] = {}
    for name, record in tables.items():
        if record.definition and (rule := router.rule_for(name)) and rule.columns:
            by_rule.setdefault(rule.columns, []).append(name)
    for columns, names in by_rule.items():
        schemas = (parse_create_table(tables[name].definition) for name in names)
        known = {column.name.lower() for schema in schemas for column in schema.columns}
        known |= {old for name in names for _, old in tables[name].followed}
        known |= {old.lower() for name in names for old in tables[name].former_columns}
        unknown = [n for n in (*columns.exclude, *columns.rename) if n.lower() not in known]
        if unknown and all(name in new for name in names):
            raise Problem(
                "ShapeRefused",
                f"the rule for {names[0]} names the column {quote(unknown[0])}, which none of its "
                "tables has. Correct that name, or take it out.",
            )


def _check_positions(source: Connection, positions: list[Position], *, same_server: bool) -> None:
    check_resumable(positions, now=current_position(source), same_server=same_server)
    if positions:
        with servers.connect(source.endpoint, "source") as other:
            servers.check_available(other, positions[0])
