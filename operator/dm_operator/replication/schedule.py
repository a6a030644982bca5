"""Deciding which lane runs when. The main lane has this thread, and the others share a second."""

import contextlib
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from dm_operator.api.status import Unit
from dm_operator.api.task import Mode
from dm_operator.ledger.catalog import Edit
from dm_operator.ledger.fence import BACKFILL_SLOT
from dm_operator.ledger.records import MAIN, Phase, TableRecord
from dm_operator.ledger.session import Session
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from dm_operator.replication import lanes
from dm_operator.replication.connections import AttemptEnded
from dm_operator.replication.contract import Suspends
from dm_operator.replication.copy.loader import Load, Loader
from dm_operator.replication.definitions import Definitions
from dm_operator.replication.doubts import Compromised
from dm_operator.replication.follower import Follower
from dm_operator.replication.merge.parking import Parking
from dm_operator.replication.obstacles import Obstacles, Subject

# A backfill is handed to the main thread once it covers the gap in this long, or stops gaining.
_NEAR_SECONDS = 0.5
# A shard that was parked for longer catches up beside the main lane, rather than hold it up.
FAR_SECONDS = 10.0
_LOOK_SECONDS = 0.02


class Schedule:
    def __init__(
        self,
        session: Session,
        loader: Loader,
        parking: Parking,
        definitions: Definitions,
        suspension: Suspends,
    ) -> None:
        self._suspension = suspension
        self._session = session
        self._loader = loader
        self._catalog = loader.catalog
        self._connections = loader.connections
        self._syncs = loader.config.mode is not Mode.FULL
        self._parking = parking
        self._definitions = definitions
        self._obstacles = Obstacles(loader.progress)
        self._side = ThreadPoolExecutor(1, thread_name_prefix="backfill")
        self._backfill: tuple[set[int], Future[None]] | None = None
        self._chased: set[int] = set()
        self._following = contextlib.ExitStack()
        self._follower: Follower | None = None
        self._first_load = contextlib.ExitStack()
        self._load: Load | None = None
        self._looked = 0.0

    def run(self, suspend: Callable[[Connection], None]) -> None:
        """Return when a Full task has finished. Anything else ends only by raising."""
        try:
            self._parking.start()
            with self._following, self._first_load:
                while not self._step():
                    self._connections.check()
                    if self._suspension.asked:
                        self._stand_still(suspend)
        except BaseException as error:
            self._connections.fail(error)
            raise
        finally:
            self._side.shutdown()

    def _stand_still(self, suspend: Callable[[Connection], None]) -> None:
        """Only if it has nothing to do but sync. In any trouble, an edit means a fresh try."""
        catalog = self._catalog
        waiting = any(record.phase is Phase.WAITING for record in catalog.tables.values())
        busy = self._backfill or self._load or self._loading() or catalog.lanes.keys() != {MAIN}
        if busy or waiting or catalog.troubles or not (self._syncs and self._follower):
            self._suspension.stop()
            raise AttemptEnded
        suspend(self._follower.source)

    def _step(self) -> bool:
        self._parking.wake()
        self._reap()
        self._drop_empty_lanes()
        if self._catalog.lanes[MAIN].position is None or MAIN in self._loading():
            self._load_main()
            return False
        self._first_load.close()
        self._load = None
        self._obstacles.keep(self._stands)
        if self._backfill is None:
            self._start_backfill()
        if self._syncs:
            self._join_lanes()
            if self._definitions.due():
                self._definitions.confirm(self._follow(MAIN))
            else:
                self._follow_main()
            return False
        return self._finish()

    def _loading(self) -> set[int | None]:
        """A Full task's tables stay as their load leaves them, so it lasts through any doubt."""
        found = lanes.loading(self._catalog.tables)
        return found if self._syncs else found | lanes.in_doubt(self._catalog)

    def _stands(self, obstacle: Subject) -> bool:
        if isinstance(obstacle, int):
            return obstacle in self._catalog.lanes
        record = self._catalog.tables.get(obstacle)
        return record is not None and record.phase is Phase.WAITING

    def _reap(self) -> None:
        if self._backfill and self._backfill[1].done():
            self._backfill[1].result()
            self._backfill = None

    def _idle_lanes(self) -> set[int]:
        return self._catalog.lanes.keys() - {MAIN, *(self._backfill[0] if self._backfill else ())}

    def _drop_empty_lanes(self) -> None:
        with self._catalog.lock:
            used = {record.lane for record in self._catalog.tables.values()}
            if empty := self._idle_lanes() - used:
                self._catalog.commit(self._session, Edit(lanes=dict.fromkeys(empty)))

    def _runnable(self) -> set[int]:
        return {lane for lane in self._idle_lanes() if not self._catalog.lanes[lane].waits}

    def _load_main(self) -> None:
        """A round of the first load, which has nothing else to keep syncing."""
        if self._catalog.lanes[MAIN].position is None:
            self._loader.begin(self._session, MAIN)
        if work := self._queue() | self._mends(MAIN):
            self._catalog.commit(self._session, lanes.formed(self._catalog, MAIN, work))
        if MAIN in self._loading():
            self._loader.progress.prove(Unit.SYNC)
            self._load = self._load or self._first_load.enter_context(
                self._loader.loading(self._session)
            )
            self._load.step(self._follow(MAIN))

    def _queue(self) -> dict[TableName, TableRecord]:
        """All of it, or none while every table in it waits to be tried again."""
        queued = self._catalog.of_lane(None, Phase.WAITING)
        return {} if all(map(self._obstacles.holds_up, queued)) else queued

    def _mends(self, lane: int) -> dict[TableName, TableRecord]:
        return lanes.mends(self._catalog, self._session.key.source, lane)

    def _start_backfill(self) -> None:
        catalog = self._catalog
        unfinished = (n for n in self._runnable() & self._loading() if n is not None)
        lane = min((n for n in unfinished if not self._obstacles.holds_up(n)), default=None)
        if lane is None and (work := self._queue() | self._mends(MAIN)):
            group = self._loader.group_of(work) if self._syncs else set()
            if self._ready_lanes() & {r.lane for n, r in catalog.tables.items() if n in group}:
                return  # they must first rejoin the main lane, to be taken along
            lane = catalog.new_lane()
            catalog.commit(self._session, lanes.formed(catalog, lane, work, group))
        if lane is not None:
            self._aside({lane}, partial(self._load_aside, lane))
            return
        self._loader.progress.prove(Unit.LOAD)
        ready, now = self._ready_lanes(), catalog.lanes[MAIN].timestamp or 0
        far = any(
            now - (catalog.lanes[n].timestamp or now) > FAR_SECONDS for n in ready - self._chased
        )
        if far and self._syncs:
            self._chased = ready
            self._aside(ready, partial(self._catch_up, ready))

    def _aside(self, taken: set[int], work: Callable[[Session], None]) -> None:
        def run() -> None:
            try:
                with self._connections.target() as target:
                    work(self._session.another(target, BACKFILL_SLOT))
            except BaseException as error:
                self._connections.fail(error)
                raise

        self._backfill = taken, self._side.submit(run)

    def _load_aside(self, lane: int, session: Session) -> None:
        catalog = self._catalog
        try:
            if all(record.phase is Phase.WAITING for record in catalog.of_lane(lane).values()):
                self._loader.begin(session, lane)
            with self._loader.follow(session, lane) as follower:
                with self._loader.loading(session, self._obstacles.meet) as load:
                    while lane in self._loading() and not catalog.lanes[lane].waits:
                        self._round_aside(load, follower, session)
                if self._syncs:
                    self._chase(follower)
        except Problem as problem:
            if problem.transient or self._connections.failure:
                raise
            session.rollback()
            if isinstance(problem, Compromised):
                catalog.commit(session, Edit(doubts=problem.doubts(catalog.tables)))
            self._obstacles.meet(lane, problem)

    def _round_aside(self, load: Load, follower: Follower, session: Session) -> None:
        catalog, lane = self._catalog, follower.lane
        if work := self._mends(lane):
            catalog.commit(session, lanes.formed(catalog, lane, work))
        before = catalog.of_lane(lane)
        load.step(follower)
        if catalog.of_lane(lane) != before:
            self._obstacles.keep(lambda subject: subject != lane and self._stands(subject))

    def _catch_up(self, woken: set[int], session: Session) -> None:
        first, *others = lanes.earliest_first(woken, self._catalog.lanes)
        with self._loader.follow(session, first) as follower:
            self._take_in(follower, session, others)
            self._chase(follower)

    def _chase(self, follower: Follower) -> None:
        """Close in on the main lane, which will stand still for the last stretch."""
        took = math.inf
        while goal := self._catalog.lanes[MAIN].position:
            began, before = time.monotonic(), took
            follower.reach(goal)
            took = time.monotonic() - began
            if not _NEAR_SECONDS < took < before * 0.9:
                return

    def _ready_lanes(self) -> set[int]:
        with self._catalog.lock:
            return self._runnable() - self._loading()

    def _join_lanes(self) -> None:
        catalog = self._catalog
        if not (ready := self._ready_lanes()):
            return
        behind = lanes.earliest_first({MAIN, *ready}, catalog.lanes)
        while len(behind) > 1:
            behind = self._take_in(self._follow(behind[0]), self._session, behind[1:])

    def _take_in(self, follower: Follower, session: Session, others: list[int]) -> list[int]:
        """Read on, and merge with each of the other lanes exactly where it stands.

        Returns those left when it cannot, as when its only shard is parked again.
        """
        for at, other in enumerate(others):
            goal = self._catalog.lanes[other].position
            assert goal
            follower.reach(goal)
            if not (follower.position.covers(goal) and goal.covers(follower.position)):
                return others[at:]
            gone, kept = (follower.lane, MAIN) if other == MAIN else (other, follower.lane)
            self._catalog.commit(session, lanes.merged(self._catalog, gone, into=kept))
            follower.become(kept)
        return []

    def _follow_main(self) -> None:
        catalog, parking = self._catalog, self._parking
        shape, backfill = catalog.shape, self._backfill
        if self._ready_lanes() or (backfill is None and self._queue()):
            return
        self._follow(MAIN).follow(
            lambda: (
                catalog.shape != shape
                or self._suspension.asked
                or (backfill is not None and backfill[1].done())
                or parking.due()
                or self._has_chores()
            )
        )

    def _has_chores(self) -> bool:
        """Cheap enough to ask after every transaction."""
        if (now := time.monotonic()) - self._looked < _LOOK_SECONDS:
            return False
        self._looked = now
        aside = self._backfill is None and (self._obstacles.due() or self._mends(MAIN))
        return bool(aside) or self._definitions.due()

    def _follow(self, lane: int) -> Follower:
        if self._follower is None or self._follower.lane != lane:
            self._following.close()
            self._follower = self._following.enter_context(self._loader.follow(self._session, lane))
        return self._follower

    def _finish(self) -> bool:
        catalog = self._catalog
        self._loader.progress.prove(Unit.SYNC)
        for lane in self._ready_lanes():
            catalog.commit(self._session, lanes.merged(catalog, lane, into=MAIN))
        if len(catalog.lanes) == 1 and not catalog.of_lane(None, Phase.WAITING):
            return True
        if catalog.revisit_due:
            catalog.revisit(self._session)
        self._connections.sleep(0.05)
        return False
