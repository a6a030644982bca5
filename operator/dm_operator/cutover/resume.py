"""Setting the task's checkpoints to where a rollback has left a source, so that nothing is
copied."""

from collections.abc import Collection
from functools import partial

from dm_operator.api.cutover_record import TARGET, LateWrites
from dm_operator.cutover.legs import Leg, start_from
from dm_operator.cutover.servers import AdminSessions
from dm_operator.ledger.catalog import Catalog, Edit
from dm_operator.ledger.records import Doubt, Phase
from dm_operator.ledger.session import Session
from dm_operator.mysql.inspect import server_facts
from dm_operator.mysql.names import Shard, TableName
from dm_operator.mysql.position import Position
from dm_operator.replication.connections import open_source
from dm_operator.replication.start.incremental import start_incremental
from dm_operator.replication.tables.targets import Targets, TargetTable, stamp

_LATE = Doubt("its source was written to, or may have been, while the target had the application")


def resume_at(
    sessions: AdminSessions,
    leg: Leg,
    start: Position,
    equal: Collection[TableName],
    late: LateWrites,
) -> None:
    """`equal` has the source's tables that the reverse stream has kept so. It can run twice."""
    with (
        sessions.another(TARGET) as target,
        open_source(sessions.endpoint(leg.source, admin=False)) as source,
    ):
        session = Session(target, leg.key, owns=sessions.is_wanted, waiting=sessions.check)
        session.take_over()
        catalog = Catalog(target, leg.key)
        targets = Targets(
            catalog=catalog,
            router=leg.router,
            shard_mode=leg.config.shard_mode,
            task_exists=lambda *_: True,
            notify=lambda _: None,
            connect=partial(sessions.another, TARGET),
        )
        before = {n: r for n, r in catalog.tables.items() if r.phase is not Phase.RELEASED}
        for name in {*before, *equal}:
            if on_target := leg.router.route(name):
                with targets.claimed(session, on_target) as table:
                    _accept(table, Shard(leg.source, name))
        connect = partial(sessions.another, leg.source, admin=False)
        facts = server_facts(source)
        edit = start_incremental(session, source, facts, start_from(start), targets, connect)
        tables = {
            name: record.but(copied_rows=before[name].copied_rows, mended=before[name].mended)
            if name in before
            else record
            for name, record in edit.tables.items()
            if record
        }
        written = late.tables.get(leg.source, ())
        anything = leg.source in late.gaps or any(not name.table for name in written)
        doubtful = (
            r.target for n, r in tables.items() if anything or n in written or n not in equal
        )
        catalog.commit(
            session,
            Edit(
                tables=dict.fromkeys(before) | tables,
                lanes=dict.fromkeys(catalog.lanes) | dict(edit.lanes),
                subtask={**edit.subtask, "server_uuid": facts.uuid, "rewound": ""},
                doubts=dict.fromkeys(doubtful, _LATE),
            ),
        )


def _accept(table: TargetTable, origin: Shard) -> None:
    """What the application has made of the table, its source has too."""
    claim, (text, created) = table.claim, stamp(table.session.target, table.name)
    ours = claim.origin is None or claim.definition is not None
    seen = {"last": text, "last_created": created, "found": text, "altering": False}
    table.save(
        claim.but(origin=origin, definition=text if ours else None, **seen) if text else None
    )
