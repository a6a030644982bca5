"""What each thread of a copy may take: of the worker's memory, and of the source's patience."""

import threading

from dm_operator.replication.apply.statements import STATEMENT_BYTES
from dm_operator.replication.give_way import Lookout
from dm_operator.replication.throttle import Throttler

HELD_BYTES = 40 << 20  # by all the threads together, one large row aside


class Share:
    def __init__(self, threads: int, throttler: Throttler, lookout: Lookout) -> None:
        self.lookout = lookout
        self.held_bytes = HELD_BYTES // threads
        self.statement_bytes = min(STATEMENT_BYTES // 2, self.held_bytes // 8)
        self.large_bytes = self.held_bytes // 8
        """A larger row must wait for its turn before it is received."""
        self._threads = threads
        self._throttler = throttler
        self._turn = threading.Lock()
        self._whose: int | None = None

    def chunk_rows(self, most: int) -> int:
        return self._throttler.at_once(most, threads=self._threads)

    @property
    def has_turn(self) -> bool:
        return self._whose == threading.get_ident()

    def take_turn(self) -> None:
        if not self.has_turn:
            self._turn.acquire()
            self._whose = threading.get_ident()

    def end_turn(self) -> None:
        if self.has_turn:
            self._whose = None
            self._turn.release()
