"""Finding writes that have reached a server after its final position, other than our own."""

import time
from functools import partial

from dm_operator.api.cutover_record import LateWrites
from dm_operator.api.routing import Router
from dm_operator.cutover.legs import Leg
from dm_operator.cutover.servers import AdminSessions
from dm_operator.ledger.identity import check_resumable
from dm_operator.ledger.schema import MARKS
from dm_operator.mysql.binlog.events import Begin, Query, Rows
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.ddl.parse import parse
from dm_operator.mysql.ddl.statements import Dml, DropTables
from dm_operator.mysql.inspect import definition
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Position
from dm_operator.problem import Problem
from dm_operator.replication.ddl.plan import parts
from dm_operator.replication.stream.scan import scan

_OURS = b"/* dm-operator "
_RECREATE_SECONDS = 2.0


def written(sessions: AdminSessions, leg: Leg, start: Position, end: Position) -> set[TableName]:
    """The selected tables. A table part of "" is for a statement that may have written any."""
    name, router = leg.leaving, leg.router
    found, dropped, marked = set[TableName](), set[TableName](), False
    marks = TableName(router.checkpoint_schema, MARKS)
    for event, _ in scan(partial(sessions.another, name), start, end):
        if isinstance(event, Begin):
            marked = False
            sessions.check()
        elif isinstance(event, Rows):
            marked = marked or event.table.name == marks
            if not marked and router.route(event.table.name):
                found.add(event.table.name)
        elif isinstance(event, Query) and not event.sql.startswith(_OURS):
            tables, drops = _changed_by(event, router)
            (dropped if drops else found).update(tables)
    if _missing(sessions, leg, dropped - found):
        time.sleep(_RECREATE_SECONDS)  # the stream may be about to create them again
        found |= _missing(sessions, leg, dropped)
    return found


def _missing(sessions: AdminSessions, leg: Leg, dropped: set[TableName]) -> set[TableName]:
    """A server logs DROP TABLE without our comment, so only its outcome tells whose it was."""
    if not dropped:
        return set()
    with sessions.another(leg.leaving) as here, sessions.another(leg.arriving) as there:
        gone = (name for name in dropped if not definition(here, name))
        return {name for name in gone if definition(there, leg.router.route(name) or name)}


def _changed_by(query: Query, router: Router) -> tuple[set[TableName], bool]:
    """With whether it drops them."""
    text, anything = query.sql.decode(errors="replace"), TableName(query.schema, "")
    try:
        statement = parse(text, schema=query.schema, sql_mode=query.context.sql_mode)
    except Problem:
        return {anything}, False
    if isinstance(statement, Dml) and not statement.tables:
        return {anything}, False
    names = statement.tables if isinstance(statement, Dml) else parts.reach(statement)
    ours = {n for n in names if (router.route(n) if n.table else router.route_schema(n.schema))}
    return ours, isinstance(statement, DropTables)


def search(
    sessions: AdminSessions, leg: Leg, late: LateWrites, end: Position | None = None
) -> LateWrites:
    """Go on through an old source's binlog, as far as `end` or as it reaches."""
    name = leg.source
    start, end = Position.from_json(late.watched[name]), end or current_position(sessions[name])
    try:
        check_resumable([start], now=end, same_server=start.server == end.server)
        found = written(sessions, leg, start, end)
    except Problem as problem:
        if problem.transient:
            raise
        found, late = set(), late.but(gaps=tuple(sorted({*late.gaps, name})))
    tables = {name: tuple(sorted({*found, *late.tables.get(name, ())}))} if found else {}
    return late.but(watched=late.watched | {name: end.to_json()}, tables=late.tables | tables)
