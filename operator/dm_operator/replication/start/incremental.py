"""The first start of an Incremental subtask: finding each table's definition at `startFrom`.

The source shows only today's definitions. They hold at the start position unless the binlog since
has DDL on the table; then the target's copy, which stands at that position, has the answer.
"""

from collections.abc import Iterator

from dm_operator.ledger.catalog import Edit
from dm_operator.ledger.identity import blaming_start, check_resumable, start_position
from dm_operator.ledger.records import MAIN, Lane, Phase, TableRecord
from dm_operator.ledger.session import Session
from dm_operator.mysql.binlog.events import Query
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.ddl.statements import (
    AlterTable,
    CreateTable,
    DropDatabase,
    DropTables,
    RenameTables,
    Statement,
)
from dm_operator.mysql.inspect import database_collations, definition, list_tables
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Position
from dm_operator.mysql.schema import parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.attempt import Attempt
from dm_operator.replication.stream.scan import scan
from dm_operator.replication.stream.statement import Dialect, SourceStatement
from dm_operator.replication.tables.targets import admit, admit_defined, claimed, read_claim


def start_incremental(attempt: Attempt, session: Session, source: Connection) -> Edit:
    start_from = attempt.config.source(attempt.key.source).start_from
    start = start_position(start_from) if start_from else current_position(source)
    routes = attempt.select(list_tables(source))
    definitions = {name: definition(source, name) for name in routes}
    now = current_position(source)
    with blaming_start(start):
        check_resumable([start], now=now, same_server=True)
        changed = _first_changes(attempt, session, source, start, now)

    for name, existed in changed.items():
        if target := attempt.router.route(name):
            at_start = _as_at_start(attempt, session, target) if existed is not False else None
            if existed and at_start is None and name in routes:
                raise Problem(
                    "SchemaUnknown",
                    f"{name} has been changed since startFrom, so its definition there is not "
                    f"known. Create {target} on the target as the table was at that position.",
                )
            if at_start and attempt.router.fans_in(name):
                _check_order(name, at_start, definitions.get(name))
            routes[name], definitions[name] = target, at_start

    tables = {
        name: TableRecord(phase=Phase.LIVE, target=routes[name], lane=MAIN, definition=text)
        for name, text in definitions.items()
        if text
    }
    for name, record in tables.items():
        with claimed(attempt, session, record.target) as table:
            if name in changed:
                admit(attempt, table, name, record, create=lambda: None)
            else:
                admit_defined(attempt, table, name, record, together=tables.keys())
    subtask = {"collations": database_collations(source)}
    return Edit(tables=tables, lanes={MAIN: Lane(position=start)}, subtask=subtask)


def _as_at_start(attempt: Attempt, session: Session, target: TableName) -> str | None:
    """Another source may have started first, and altered a merged table since."""
    claim = read_claim(attempt, session, target)
    return claim.found if claim.origin else definition(session.target, target)


def _check_order(name: TableName, at_start: str, now: str | None) -> None:
    """Rows are decoded by position, and a merged table may order its columns differently."""
    first, second = (
        [column.name.lower() for column in parse_create_table(text).columns]
        for text in (at_start, now or at_start)
    )
    if [c for c in first if c in second] != [c for c in second if c in first]:
        raise Problem(
            "SchemaUnknown",
            f"{name} has been changed since startFrom, and orders its columns differently from "
            "the merged table. Start after that change, or use mode All.",
        )


def _first_changes(
    attempt: Attempt, session: Session, source: Connection, start: Position, end: Position
) -> dict[TableName, bool | None]:
    """The tables that DDL reaches between two positions, and whether each existed before it.

    None is for a table of a dropped database, which existed if the target has it.
    """
    existed: dict[TableName, bool | None] = {}
    dropped: set[str] = set()
    dialect = Dialect(source, attempt.source_facts)
    for event, _ in scan(attempt.links, start, end):
        parsed = SourceStatement.of(event, dialect).parsed if isinstance(event, Query) else None
        if isinstance(parsed, DropDatabase) and attempt.router.route_schema(parsed.schema):
            dropped.add(parsed.schema)
            for table in list_tables(session.target):
                name = TableName(parsed.schema, table.table)
                if attempt.router.route(name) == table and not attempt.router.fans_in(name):
                    existed.setdefault(name, None)
        for name, was_there in _named(parsed) if parsed else ():
            existed.setdefault(name, None if name.schema in dropped else was_there)
    return existed


def _named(statement: Statement) -> Iterator[tuple[TableName, bool]]:
    match statement:
        case CreateTable(table=table, if_not_exists=False):
            yield table, False
        case AlterTable(table=table, rename_to=new):
            yield table, True
            if new:
                yield new, False
        case RenameTables(pairs):
            for old, new in pairs:
                yield from ((old, True), (new, False))
        case DropTables(tables):
            yield from ((table, True) for table in tables)
