"""The steps that end a move, either way. They need only the record, and each can run twice."""

from collections.abc import Collection, Sequence

from dm_operator.api.cutover import CutoverState, CutoverStep, reverse_name
from dm_operator.api.cutover_record import TARGET, Closure, CutoverRecord, LateWrites, Move, Reverse
from dm_operator.cutover import freeze, late, objects
from dm_operator.cutover.accounts import run_grant
from dm_operator.cutover.legs import Leg, backward_legs
from dm_operator.cutover.preparation import owned, read_ledger, save_ledger, task_legs
from dm_operator.cutover.resume import resume_at
from dm_operator.cutover.servers import AdminSessions
from dm_operator.ledger.forget import forget_task
from dm_operator.mysql.inspect import list_tables
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Position
from dm_operator.problem import Problem


def thaw(sessions: AdminSessions, record: CutoverRecord) -> CutoverRecord:
    """As much as can be done now, so that a server which is down keeps no other frozen."""
    move = record.move
    assert move
    left, has_triggers, problems = dict(move.closing), move.has_triggers, []

    def reopen(name: str) -> None:
        freeze.reopen(sessions[name], left[name], left[name].events)
        del left[name]

    try:
        sessions.each(move.closing, reopen)
    except Problem as problem:
        problems.append(problem)
    if has_triggers and not problems:
        legs = backward_legs(sessions.task, record) if move.back else task_legs(sessions)
        for leg in legs:
            server = sessions[leg.arriving]
            tables = {its.target for its in leg.tables(server).values() if its.tracked}
            for trigger in objects.triggers_on(server, tables).values():
                trigger.drop(server)
        has_triggers = False
    if (left, has_triggers) == (move.closing, move.has_triggers) and problems:
        raise problems[0]
    if left or has_triggers:
        return record.moving(CutoverStep.THAWING, closing=left, has_triggers=has_triggers)
    return record.but(move=None)


def open_other_side(sessions: AdminSessions, record: CutoverRecord) -> CutoverRecord:
    move = record.move
    assert move
    if not move.back:
        save_ledger(sessions, switched=True, record=record.text)

    def reopen(name: str) -> float:
        server, standing = sessions[name], record.closed.get(name, Closure())
        for grant in () if move.back else read_ledger(sessions).grants:
            run_grant(server, grant)
        accounts = (*standing.accounts, *move.closing[name].accounts)
        return freeze.reopen(server, standing.but(accounts=accounts), move.events[name])

    opened = max(sessions.each(move.start, reopen).values())
    return record.moving(CutoverStep.REVERSING).but(
        closed={name: move.closing[name] for name in move.final},
        moved_at=opened,
        downtime_seconds=round(opened - move.frozen_at, 3),
    )


def reverse_direction(sessions: AdminSessions, record: CutoverRecord) -> CutoverRecord:
    """The application is back at work. Ready the side that it has left for a stream."""
    move = record.move
    assert move
    legs = task_legs(sessions)
    if move.back:
        record = _after_rollback(sessions, record, move, legs)
    else:
        record = _after_switch(sessions, record, move, legs)
    record = record.but(move=None)
    parked = {name: its for name, its in read_ledger(sessions).parked.items() if name in move.final}
    save_ledger(sessions, switched=record.switched, record=record.text, parked=parked)
    return record


def _after_switch(
    sessions: AdminSessions, record: CutoverRecord, move: Move, legs: Sequence[Leg]
) -> CutoverRecord:
    for leg in (leg for leg in legs if leg.source in move.reverse):
        freeze.admit_stream(sessions, leg.source, record.closed[leg.source])
        _park_triggers(sessions, leg.source, leg.tracked(sessions[TARGET]))
        forget_task(  # of an earlier switch
            sessions.endpoint(leg.source),
            namespace=sessions.task[0],
            name=reverse_name(sessions.task[1]),
            checkpoints=True,
            owns=sessions.is_wanted,
        )
    reverse = Reverse(start=move.start[TARGET], rules=move.reverse, since=move.frozen_at)
    return record.but(
        switches=record.switches + 1,
        reverse=reverse if move.reverse else None,
        late=LateWrites(watched=move.final),
        verified="",
    )


def _after_rollback(
    sessions: AdminSessions, record: CutoverRecord, move: Move, legs: Sequence[Leg]
) -> CutoverRecord:
    freeze.admit_stream(sessions, TARGET, record.closed[TARGET])
    back = {
        leg.source: leg.tables(sessions[leg.source]) for leg in backward_legs(sessions.task, record)
    }
    _park_triggers(
        sessions, TARGET, {n for its in back.values() for n, r in its.items() if r.tracked}
    )
    written = record.late
    for leg in (leg for leg in legs if leg.source in back):
        start = Position.from_json(move.start[leg.source])
        written = late.search(sessions, leg, written, start)
        equal = {its.target for its in back[leg.source].values() if its.tracked}
        resume_at(sessions, leg, start, equal, written)
    return record.but(reverse=None, late=LateWrites())


def _park_triggers(sessions: AdminSessions, name: str, tables: Collection[TableName]) -> None:
    """They would fire on rows that already hold what the other side's triggers did."""
    found, ledger = objects.triggers_on(sessions[name], tables), read_ledger(sessions)
    every = {trigger.named: trigger for trigger in ledger.parked.get(name, ())} | found
    save_ledger(
        sessions,
        parked=ledger.parked | {name: tuple(every.values())},
        unmatched=ledger.unmatched | {name: tuple(sorted(every.keys() - owned(ledger, name)))},
    )
    for trigger in found.values():
        trigger.drop(sessions[name])


def complete(sessions: AdminSessions, record: CutoverRecord) -> CutoverRecord:
    """The reverse streams have ended, so the old sources get their triggers back."""
    parked = read_ledger(sessions).parked

    def restore(name: str) -> None:
        server, closure = sessions[name], record.closed[name]
        tables = set(list_tables(server))
        triggers = {p.named: p for p in parked.get(name, ()) if (p.name.schema, p.table) in tables}
        objects.bring(server, triggers, objects.triggers_on(server, tables), set())
        if closure.read_only:
            freeze.set_read_only(server, True, True)

    sessions.each(record.reverse.rules if record.reverse else (), restore)
    record = record.but(state=CutoverState.COMPLETED, reverse=None)
    save_ledger(sessions, record=record.text, parked={})
    return record


def watch(sessions: AdminSessions, record: CutoverRecord, legs: Sequence[Leg]) -> CutoverRecord:
    """One look at the side that the application has left."""
    if record.state is not CutoverState.COMPLETED:
        streamed = {TARGET, *(record.reverse.rules if record.reverse else ())}
        for name, closure in record.closed.items():
            freeze.keep_closed(sessions, name, closure, streamed=name in streamed)
    written = record.late
    for leg in legs if record.switched else ():
        written = late.search(sessions, leg, written)
    return record.but(late=written)
