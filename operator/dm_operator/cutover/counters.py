"""Raising AUTO_INCREMENT counters, so that no id which one side has handed out is handed out
again."""

from collections.abc import Callable, Collection, Mapping, Sequence

from dm_operator.cutover.legs import Leg
from dm_operator.cutover.servers import AdminSessions
from dm_operator.ledger import locks
from dm_operator.ledger.locks import table_lock
from dm_operator.ledger.session import OURS
from dm_operator.ledger.tables import TARGET_TABLES
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import Shard, TableName


def read(server: Connection, schemas: Collection[str]) -> dict[TableName, int]:
    """The session must ask for fresh statistics."""
    rows = server.rows(
        "SELECT table_schema, table_name, auto_increment FROM information_schema.tables "
        "WHERE table_schema IN %s",
        [("", *schemas)],
    )
    return {TableName(schema, table): value for schema, table, value in rows if value}


def raise_all(
    sessions: AdminSessions,
    legs: Sequence[Leg],
    routes: Mapping[Shard, TableName],
    catch_up: Callable[[], None] | None = None,
) -> None:
    """`routes` is by the leg's source, and the table on the side that is left.

    While the application writes, `catch_up` spares an ALTER for each table with rows on their way.
    """
    sides = {leg.source: (leg.leaving, leg.arriving) for leg in legs}
    schemas: dict[str, set[str]] = {name: set() for pair in sides.values() for name in pair}
    for (source, old), new in routes.items():
        for server, name in zip(sides[source], (old, new), strict=True):
            schemas[server].add(name.schema)

    def counters(names: Collection[str]) -> dict[str, dict[TableName, int]]:
        return sessions.each(names, lambda name: read(sessions[name], schemas[name]))

    now, other_side = counters(schemas), {leg.arriving for leg in legs}
    if catch_up:
        catch_up()
        now |= counters(other_side)
    for server in other_side:
        # A node may still hold a range below the rows that were copied, until an ALTER ends it.
        now[server] = {} if sessions[server].dialect.target.caches_ids else now[server]
    wanted: dict[str, dict[TableName, int]] = {}
    for (source, old), new in routes.items():
        leaving, arriving = sides[source]
        if now[leaving].get(old, 0) > now[arriving].get(new, 1):
            its = wanted.setdefault(arriving, {})
            its[new] = max(its.get(new, 0), now[leaving][old])
    sessions.each(wanted, lambda name: _raise(sessions[name], wanted[name], sessions.check))


def _raise(
    server: Connection, counters: Mapping[TableName, int], check: Callable[[], None]
) -> None:
    for name, least in counters.items():
        with locks.locked(server, table_lock(name), check):
            # Or the stream that writes the table would take this for a person's change.
            if claim := TARGET_TABLES.get(server, name):
                TARGET_TABLES.write(server, {name: claim.but(altering=True)})
            server.execute(f"{OURS}ALTER TABLE {name.sql} AUTO_INCREMENT = {least}")
