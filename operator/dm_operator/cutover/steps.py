"""The steps of a switch or a rollback. Each takes the record, and returns the one to store next."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import chain

from dm_operator.api.cutover import CutoverState, CutoverStep, FreezeMethod, ObjectKind
from dm_operator.api.cutover_record import TARGET, Closure, CutoverRecord, Move, Positions
from dm_operator.cutover import checks, counters, freeze, late, objects
from dm_operator.cutover.accounts import callers
from dm_operator.cutover.legs import Leg, backward_legs, lacking
from dm_operator.cutover.preparation import Prepared, owned, prepare, read_ledger, task_legs
from dm_operator.cutover.servers import AdminSessions
from dm_operator.ledger import fence
from dm_operator.ledger.cutovers import CutoverLedger
from dm_operator.mysql.accounts import Account, accounts_using, current_account
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.grants import Grants
from dm_operator.mysql.inspect import definition
from dm_operator.mysql.names import TableName
from dm_operator.mysql.objects import Kind, Named
from dm_operator.mysql.position import Position
from dm_operator.mysql.programs import read_programs
from dm_operator.problem import Problem

_LEVEL_SECONDS = 0.2
_MOST_LAG_SECONDS = 2.0  # of a stream that gains no further


class Changed(Problem):
    """The move is given up and begun again."""

    def __init__(self, what: str) -> None:
        super().__init__("CutoverChanged", f"{what} changed during the freeze.")


class Steps:
    """Those up to Opening rely on what `check` has found, so they run on one object or not at
    all."""

    def __init__(self, sessions: AdminSessions) -> None:
        self.sessions = sessions
        self.prepared: Prepared | None = None

    def check(self, record: CutoverRecord) -> CutoverRecord:
        sessions, move = self.sessions, _move(record)
        legs = backward_legs(sessions.task, record) if move.back else task_legs(sessions)

        def catch_up() -> None:
            self._catch_up(legs, self._positions({leg.leaving for leg in legs}))

        catch_up()
        self.prepared = prepared = prepare(sessions, move.spec, legs)
        if move.back:
            _check_all_carried(sessions, record, legs)
        counters.raise_all(sessions, legs, prepared.routes, catch_up)
        closing = sessions.each(prepared.leaving, partial(self._freeze_of, move, prepared))
        closing |= sessions.each(prepared.arriving, partial(self._standby_of, move, prepared))
        _until_level(catch_up)
        deadline = time.time() + move.spec.freeze.seconds
        return record.moving(
            CutoverStep.FREEZING, closing=closing, deadline=deadline, reverse=prepared.reverse
        )

    def freeze(self, record: CutoverRecord) -> CutoverRecord:
        sessions, move, prepared = self.sessions, _move(record), self._prepared()
        locked = [*map(Account.parse, move.spec.freeze.accounts)]
        users = {account.user for account in locked}
        sessions.each(prepared.arriving, lambda n: freeze.close(sessions, n, move.closing[n], ()))
        sessions.each(
            prepared.leaving, lambda n: freeze.quiesce(sessions, n, move.closing[n], users)
        )
        frozen_at = time.time()

        def close(name: str) -> None:
            freeze.close(sessions, name, move.closing[name], locked)
            sessions.wait(name, lambda: freeze.prepared(sessions[name]))

        sessions.each(prepared.leaving, close)
        final = {name: at.to_json() for name, at in self._positions(prepared.leaving).items()}
        return record.moving(CutoverStep.DRAINING, frozen_at=frozen_at, final=final)

    def drain(self, record: CutoverRecord) -> CutoverRecord:
        self._catch_up(self._prepared().legs, _read(_move(record).final))
        return record.moving(CutoverStep.STOPPING)

    def finish(self, record: CutoverRecord) -> CutoverRecord:
        """The streams have reported Paused. Storing the result is the point of no return."""
        sessions, move, prepared = self.sessions, _move(record), self._prepared()
        final, ledger = _read(move.final), read_ledger(sessions)
        for server in prepared.arriving:
            keys = [leg.key for leg in prepared.legs if leg.arriving == server]
            fence.raise_epochs(sessions[server], keys, fence.ALL_SLOTS)
        self._catch_up(prepared.legs, final)
        for leg in prepared.legs:
            mine = {shard.table for shard in prepared.routes if shard.source == leg.source}
            if mine != leg.tracked(sessions[leg.arriving]):
                raise Changed("the list of tables")
        if move.back:
            _check_all_carried(sessions, record, prepared.legs)
        counters.raise_all(sessions, prepared.legs, prepared.routes)
        events = sessions.each(prepared.arriving, partial(self._activate, record, ledger))
        sessions.each(prepared.leaving, lambda name: self._check_still(name, final[name]))
        start = {name: at.to_json() for name, at in self._positions(prepared.arriving).items()}
        state = CutoverState.ROLLED_BACK if move.back else CutoverState.SWITCHED
        return record.moving(CutoverStep.OPENING, start=start, events=events).but(state=state)

    def _prepared(self) -> Prepared:
        assert self.prepared
        return self.prepared

    def _positions(self, names: Collection[str]) -> dict[str, Position]:
        return self.sessions.each(names, lambda name: current_position(self.sessions[name]))

    def _catch_up(self, legs: Sequence[Leg], goals: Mapping[str, Position]) -> None:
        sessions = self.sessions

        def wait(server: str) -> None:
            for leg in (leg for leg in legs if leg.arriving == server):
                sessions.wait(server, partial(lacking, leg, sessions[server], goals[leg.leaving]))

        sessions.each({leg.arriving for leg in legs}, wait)

    def _freeze_of(self, move: Move, prepared: Prepared, name: str) -> Closure:
        server, how = self.sessions[name], move.spec.freeze
        found = (prepared.found[leg.source] for leg in prepared.legs if leg.leaving == name)
        theirs = read_ledger(self.sessions).theirs if move.back else ()
        events = {n.name for its in found for n, p in its.items() if p.enabled and n not in theirs}
        closure = Closure(
            accounts=freeze.unlocked(server, [*map(Account.parse, how.accounts)]),
            events=tuple(sorted(events)),
        )
        if how.method is not FreezeMethod.READ_ONLY:
            return closure
        if move.spec.reverse:
            closure = closure.but(accounts=self._callers(move, prepared, name))
        if move.back:
            with self.sessions.another(TARGET, admin=False) as task:
                if len(Grants.of(task).lacks([freeze.EXEMPTION, "SUPER"])) == 2:
                    closure = closure.but(exempt=current_account(task))
        return closure.but(read_only=freeze.read_only(server))

    def _callers(self, move: Move, prepared: Prepared, name: str) -> tuple[Account, ...]:
        """A routine writes with its definer's rights, which read_only alone may not stop."""
        sessions = self.sessions
        found = (prepared.found[leg.source] for leg in prepared.legs if leg.leaving == name)
        if not (routines := {named for its in found for named in objects.writing(its)}):
            return ()
        named = (*map(Account.parse, move.spec.accounts), *callers(sessions[name], routines))
        return self._lockable(name, named)

    def _lockable(self, name: str, named: Collection[Account]) -> tuple[Account, ...]:
        ours = checks.our_users(self.sessions, name)
        accounts = freeze.unlocked(self.sessions[name], [a for a in named if a.user not in ours])
        if accounts:
            checks.check_lockable(self.sessions, name, accounts)
        return accounts

    def _standby_of(self, move: Move, prepared: Prepared, name: str) -> Closure:
        """A client that fails over by itself must not get in before the last rows have arrived."""
        sessions, spec = self.sessions, move.spec
        if move.back:
            return Closure()
        named = {*map(Account.parse, (*spec.accounts, *spec.freeze.accounts))}
        if spec.freeze.method is FreezeMethod.READ_ONLY:
            schemas = {table.schema for table in prepared.routes.values()}
            known = (
                accounts_using(sessions[leg.source], prepared.schemas(leg)) for leg in prepared.legs
            )
            named |= set(accounts_using(sessions[name], schemas)).intersection(chain(*known))
        return Closure(accounts=self._lockable(name, named))

    def _activate(
        self, record: CutoverRecord, ledger: CutoverLedger, name: str
    ) -> tuple[TableName, ...]:
        """Create the triggers and the events. Return the events that are to be enabled."""
        server, wanted, ours = (
            self.sessions[name],
            self._prepared().wanted[name],
            owned(ledger, name),
        )
        brings = ObjectKind.TRIGGERS in _move(record).spec.objects
        tables, parked = set(self._prepared().routes.values()), ledger.parked.get(name, ())
        left = {
            p.named: p
            for p in parked
            if not brings or p.named in ledger.unmatched.get(name, ())
            if (p.name.schema, p.table) in tables
        }
        active = left | {n: p for n, p in wanted.items() if n.kind not in objects.PASSIVE}
        active = objects.in_former_order(active, parked, left.values())
        present = read_programs(server, lambda named, _: named in active) if active else {}
        objects.bring(server, active, present, set())
        was = record.closed[name].events if name in record.closed else ()
        kept = (event for event in was if Named(Kind.EVENT, event) not in ours)
        return (*kept, *(named.name for named, program in active.items() if program.enabled))

    def _check_still(self, name: str, final: Position) -> None:
        """Whatever the method, the binlog must show that the writers have really stopped."""
        sessions, prepared = self.sessions, self._prepared()
        server = sessions[name]
        for leg in (leg for leg in prepared.legs if leg.leaving == name):
            if tables := late.written(sessions, leg, final, current_position(server)):
                raise Problem(
                    "StillWritten",
                    f"{min(tables)} was written to after the freeze. Stop that writer, or add its "
                    "account to spec.freeze.accounts.",
                )
            before = {n: p.but(enabled=False) for n, p in prepared.found[leg.source].items()}
            now = {n: p.but(enabled=False) for n, p in objects.read(server, leg.router).items()}
            if now != before:
                raise Changed("a view, routine, trigger or event")


def _until_level(catch_up: Callable[[], None]) -> None:
    """What was written during one round is left for the next, and the last one's for the freeze."""
    before = math.inf
    while True:
        began = time.monotonic()
        catch_up()
        took = time.monotonic() - began
        if took < _LEVEL_SECONDS or before <= took < _MOST_LAG_SECONDS:
            return
        before = took


def _check_all_carried(sessions: AdminSessions, record: CutoverRecord, legs: Sequence[Leg]) -> None:
    """A table that the application has made on the target must not be left behind in silence."""
    assert record.reverse
    schemas = {t.schema for leg in legs for t in leg.tracked(sessions[leg.arriving])}
    for row in sessions[TARGET].rows(
        "SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = "
        "'BASE TABLE' AND table_schema IN %s AND UNIX_TIMESTAMP(create_time) >= %s",
        [("", *schemas), int(record.reverse.since)],
    ):
        name = TableName(*row)
        known = any(leg.router.route(name) or leg.router.left_out(name) for leg in legs)
        copied = (
            definition(sessions[leg.source], TableName(home, name.table))
            for leg in legs
            if (home := leg.router.route_schema(name.schema))
        )
        if not (known or any(copied)):
            raise Problem(
                "NotReversed",
                f"{name} was created on the target after the switch, and the task's rules give it "
                "no place on a source. Copy it to a source yourself, or drop it.",
            )


def _move(record: CutoverRecord) -> Move:
    assert record.move
    return record.move


def _read(positions: Positions) -> dict[str, Position]:
    return {name: Position.from_json(data) for name, data in positions.items()}
