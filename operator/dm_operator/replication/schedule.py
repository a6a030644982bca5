"""Deciding which lane runs when. The main lane has this thread, and the others share a second."""

import contextlib
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from dm_operator.api.status import Unit
from dm_operator.ledger.catalog import Edit
from dm_operator.ledger.fence import BACKFILL_SLOT
from dm_operator.ledger.records import MAIN, Phase
from dm_operator.ledger.session import Session
from dm_operator.replication import lanes
from dm_operator.replication.copy.loader import Loader
from dm_operator.replication.follower import Follower
from dm_operator.replication.merge.parking import Parking

# A backfill is handed to the main thread once it covers the gap in this long, or stops gaining.
_NEAR_SECONDS = 0.5
# A shard that was parked for longer catches up beside the main lane, rather than hold it up.
FAR_SECONDS = 10.0


class Schedule:
    def __init__(self, session: Session, loader: Loader, parking: Parking, *, syncs: bool) -> None:
        self._session = session
        self._loader = loader
        self._catalog = loader.catalog
        self._connections = loader.connections
        self._syncs = syncs
        self._parking = parking
        self._side = ThreadPoolExecutor(1, thread_name_prefix="backfill")
        self._backfill: tuple[set[int], Future[None]] | None = None
        self._chased: set[int] = set()
        self._following = contextlib.ExitStack()
        self._follower: Follower | None = None

    def run(self) -> None:
        """Return when a Full task has finished. Anything else ends only by raising."""
        try:
            self._parking.start()
            with self._following:
                while not self._step():
                    self._connections.check()
        except BaseException as error:
            self._connections.fail(error)
            raise
        finally:
            self._side.shutdown()

    def _step(self) -> bool:
        catalog = self._catalog
        self._parking.wake()
        self._reap()
        self._drop_empty_lanes()
        if catalog.lanes[MAIN].position is None or MAIN in lanes.loading(catalog.tables):
            self._load_main()
            return False
        if self._backfill is None:
            self._start_backfill()
        if self._syncs:
            self._join_lanes()
            self._follow_main()
            return False
        return self._finish()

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
        """The first load, which has nothing to keep syncing meanwhile."""
        catalog = self._catalog
        if catalog.lanes[MAIN].position is None:
            catalog.commit(self._session, lanes.formed(catalog, MAIN))
        self._loader.load(self._session, MAIN)
        self._loader.mark_loaded(self._session, MAIN)

    def _start_backfill(self) -> None:
        catalog = self._catalog
        loading = lanes.loading(catalog.tables)
        lane = min(self._runnable() & loading, default=None)
        if lane is None and None in loading:
            group = self._loader.group_of_queue() if self._syncs else set()
            if self._ready_lanes() & {r.lane for n, r in catalog.tables.items() if n in group}:
                return  # they must first rejoin the main lane, to be taken along
            lane = catalog.new_lane()
            catalog.commit(self._session, lanes.formed(catalog, lane, group))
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
        self._loader.load(session, lane)
        if self._syncs:
            self._chase(session, lane)
        self._loader.mark_loaded(session, lane)

    def _catch_up(self, woken: set[int], session: Session) -> None:
        first, *others = lanes.earliest_first(woken, self._catalog.lanes)
        with self._loader.follow(session, first) as follower:
            self._take_in(follower, session, others)
        self._chase(session, first)

    def _chase(self, session: Session, lane: int) -> None:
        """Close in on the main lane, which will stand still for the last stretch."""
        took = math.inf
        while goal := self._catalog.lanes[MAIN].position:
            began, before = time.monotonic(), took
            self._loader.advance(session, lane, goal)
            took = time.monotonic() - began
            if not _NEAR_SECONDS < took < before * 0.9:
                return

    def _ready_lanes(self) -> set[int]:
        with self._catalog.lock:
            return self._runnable() - lanes.loading(self._catalog.tables)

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
        if self._ready_lanes() or (backfill is None and None in lanes.loading(catalog.tables)):
            return
        self._follow(MAIN).follow(
            lambda: (
                catalog.shape != shape
                or (backfill is not None and backfill[1].done())
                or parking.due()
            )
        )

    def _follow(self, lane: int) -> Follower:
        if self._follower is None or self._follower.lane != lane:
            self._following.close()
            self._follower = self._following.enter_context(self._loader.follow(self._session, lane))
        return self._follower

    def _finish(self) -> bool:
        """A Full task's tables each stay as their snapshot left them."""
        catalog = self._catalog
        self._loader.progress.prove(Unit.SYNC)
        for lane in self._ready_lanes():
            catalog.commit(self._session, lanes.merged(catalog, lane, into=MAIN))
        if len(catalog.lanes) == 1 and not catalog.of_lane(None, Phase.WAITING):
            return True
        self._connections.sleep(0.05)
        return False
