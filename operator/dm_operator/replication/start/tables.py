"""Finding which tables a subtask must copy under its config."""

import contextlib
from dataclasses import replace

from dm_operator.api.config import TaskConfig
from dm_operator.api.routing import Router
from dm_operator.api.task import Mode
from dm_operator.ledger.catalog import Edit
from dm_operator.ledger.identity import check_resumable, check_start
from dm_operator.ledger.records import MAIN, Lane, Phase, Selection, TaskRecord, edited
from dm_operator.ledger.session import Session
from dm_operator.mysql.binlog.problems import Rewound
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.inspect import ServerFacts, list_tables
from dm_operator.problem import Problem
from dm_operator.replication.start.incremental import start_incremental
from dm_operator.replication.stream.scan import Connect
from dm_operator.replication.tables import selection
from dm_operator.replication.tables.targets import Targets


def settle_tables(
    session: Session,
    source: Connection,
    facts: ServerFacts,
    task: TaskRecord,
    targets: Targets,
    connect: Connect,
) -> None:
    catalog, config = targets.catalog, task.config
    uuid, me = facts.uuid, session.key.source
    if MAIN not in catalog.lanes and any(record.tracked for record in catalog.tables.values()):
        raise selection.checkpoints_missing(task.reload_serial)
    if catalog.subtask.rewound == uuid and MAIN in catalog.lanes:
        raise Rewound(catalog.lanes[MAIN].position)
    if config.mode is not Mode.FULL or any(record.copying for record in catalog.tables.values()):
        check_resumable(
            (lane.position for lane in catalog.lanes.values() if lane.position),
            now=current_position(source),
            same_server=uuid == catalog.subtask.server_uuid,
        )
    known, start_from = catalog.subtask.selection, config.source(me).start_from
    check_start(me, catalog.subtask, start_from)
    subtask = {
        "selection": Selection.of(config, me),
        "server_uuid": uuid,
        "reload_serial": task.reload_serial,
        "start_from": catalog.subtask.start_from if known else start_from,
    }
    unmet = task.reload_serial > catalog.subtask.reload_serial
    reload = task.reload if unmet and me in task.reload_sources else None
    if known is None and config.mode is Mode.INCREMENTAL and reload is None:
        edit = start_incremental(session, source, facts, start_from, targets, connect)
        catalog.commit(session, replace(edit, subtask={**edit.subtask, **subtask}))
        return

    tables = selection.rerouted(catalog.tables, targets.router)
    if not catalog.subtask.has_listed(config, me) or MAIN not in catalog.lanes:
        listed = list_tables(source)
        if known and MAIN in catalog.lanes and (old := _former_router(config, me, known)):
            # What the old rules selected too is known, or is on its way in the binlog.
            fresh = {name for name in listed if old.route(name) is None}
        else:
            fresh = set(listed)
        new = selection.newcomers(listed, targets.router, catalog.tables)
        tables |= {name: record for name, record in new.items() if name in fresh}
    lanes = {} if MAIN in catalog.lanes else {MAIN: Lane()}
    tables |= {
        name: record.but(reloaded=True)
        for name, record in edited(catalog.tables, tables).items()
        if record.phase is Phase.WAITING and selection.reloads(reload, record.target)
    }
    if tables or lanes or catalog.subtask.but(**subtask) != catalog.subtask:
        catalog.commit(session, Edit(tables=tables, lanes=lanes, subtask=subtask))


def _former_router(config: TaskConfig, source: str, known: Selection) -> Router | None:
    """None if this release refuses the rules, which the edit at hand has then corrected."""
    config = config.model_copy(update=dict(Selection.of(known, source)))
    with contextlib.suppress(Problem):
        return Router(config, source)
    return None
