"""The first start of an Incremental subtask: finding each table's definition at `startFrom`.

The source shows only today's definitions. They hold at the start position unless the binlog since
has DDL on the table; then the target's copy, which stands at that position, has the answer.
"""

from collections.abc import Iterable, Iterator

from dm_operator.api.routing import Router
from dm_operator.api.task import StartFrom
from dm_operator.ledger.catalog import Edit
from dm_operator.ledger.identity import blaming_start, check_resumable, start_position
from dm_operator.ledger.records import MAIN, Lane, Phase, TableRecord
from dm_operator.ledger.session import Session
from dm_operator.mysql.binlog.events import Query
from dm_operator.mysql.binlog.stream import current_position, exact_position
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.ddl.statements import (
    AlterTable,
    CreateTable,
    DropDatabase,
    DropTables,
    RenameTables,
    Statement,
)
from dm_operator.mysql.dialects import speak_alike
from dm_operator.mysql.inspect import (
    ServerFacts,
    counter,
    database_collations,
    definition,
    list_tables,
)
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.stream.scan import Connect, scan
from dm_operator.replication.stream.source_session import SourceSession
from dm_operator.replication.tables import selection
from dm_operator.replication.tables.foreign_keys import as_on_source
from dm_operator.replication.tables.row_filter import check_condition
from dm_operator.replication.tables.targets import Targets


def start_incremental(
    session: Session,
    source: Connection,
    facts: ServerFacts,
    start_from: StartFrom | None,
    targets: Targets,
    connect: Connect,
) -> Edit:
    router, logged = targets.router, SourceSession(source, facts)
    if start_from:
        start = start_position(start_from, current_position(source))
    else:
        with connect() as other:
            start = exact_position(other)
    listed = selection.newcomers(list_tables(source), router, {})
    routes = {name: record.target for name, record in listed.items()}
    definitions = {name: definition(source, name) for name in routes}
    now = current_position(source)
    with blaming_start(start):
        check_resumable([start], now=now, same_server=True)
        queries = (event for event, _ in scan(connect, start, now) if isinstance(event, Query))
        statements = (logged.read(query.sql, query.schema, query.context) for query in queries)
        changed = _first_changes((each.parsed for each in statements), router, session.target)

    for name, existed in changed.items():
        if target := router.route(name):
            at_start = _as_at_start(targets, session, target) if existed is not False else None
            if existed and at_start is None and name in routes:
                raise Problem(
                    "SchemaUnknown",
                    f"{name} has been changed since startFrom, so its definition there is not "
                    f"known. Create {target} on the target as the table was at that position.",
                )
            if at_start and router.fans_in(name):
                _check_order(name, at_start, definitions.get(name))
            if at_start and (shape := router.shape(name)) and shape.changes_columns:
                raise Problem(
                    "SchemaUnknown",
                    f"{name} has been changed since startFrom, and its rule changes its columns, "
                    "so the target does not show how it was. Start after that change.",
                )
            routes[name], definitions[name] = target, at_start

    existing = {name: text for name, text in definitions.items() if text}
    tables = {}
    for name, text in existing.items():
        schema, target = parse_create_table(text), routes[name]
        selection.check_not_leftover(name, router)
        if (shape := router.shape(name)) and shape.where:
            check_condition(source, name, schema, shape)
        if name in changed:
            keys = as_on_source(name, schema.foreign_keys_in(target.schema), routes)
        else:
            keys = schema.foreign_keys_in(name.schema)
            selection.check_source_table(name, schema, keys, existing)
        tables[name] = TableRecord(
            phase=Phase.LIVE,
            target=target,
            lane=MAIN,
            definition=text,
            translated=not speak_alike(source.dialect, session.target.dialect),
            foreign_keys=keys,
            shape=router.shape(name),
        )
        with targets.claimed(session, target) as table:
            targets.admit(table, name, tables[name])
            table.raise_counter(counter(source, name))
    subtask = {"collations": database_collations(source)}
    return Edit(tables=tables, lanes={MAIN: Lane(position=start)}, subtask=subtask)


def _as_at_start(targets: Targets, session: Session, target: TableName) -> str | None:
    """Another source may have started first, and altered a merged table since."""
    claim = targets.claim(session, target)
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
    statements: Iterable[Statement], router: Router, target: Connection
) -> dict[TableName, bool | None]:
    """The tables that the statements reach, and whether each existed before it.

    None is for a table of a dropped database, which existed if the target has it.
    """
    existed: dict[TableName, bool | None] = {}
    dropped: set[str] = set()
    for parsed in statements:
        if isinstance(parsed, DropDatabase) and router.route_schema(parsed.schema):
            dropped.add(parsed.schema)
            for table in list_tables(target):
                name = TableName(parsed.schema, table.table)
                if router.route(name) == table and not router.fans_in(name):
                    existed.setdefault(name, None)
        for name, was_there in _named(parsed):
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
