"""A session on the target that commits only while its subtask's epoch is its own."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from dm_operator.ledger import fence, locks
from dm_operator.ledger.records import SubtaskKey
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.names import TableName

T = TypeVar("T")

# Strict, so that nothing is cut to fit; but whatever a lenient source stored must be storable.
LENIENT_MODE = "ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION"
STRICT_MODE = f"STRICT_ALL_TABLES,{LENIENT_MODE}"
SETTINGS = {
    "names": "utf8mb4",
    "sql_mode": f"'{STRICT_MODE}'",
    "time_zone": "'+00:00'",
    "foreign_key_checks": 0,
    "unique_checks": 1,
    "explicit_defaults_for_timestamp": 1,
    # An older source allows a foreign key to lead to any index.
    "restrict_fk_on_non_standard_key": 0,
    "sql_safe_updates": 0,
    "sql_quote_show_create": 1,
    "sql_select_limit": 2**64 - 1,
    "max_execution_time": 0,
    "wait_timeout": 86400,
    "innodb_lock_wait_timeout": 50,
    # While DDL waits for a table, every other user of that table waits behind it.
    "lock_wait_timeout": 20,
    # Gap locks would make shards that write one table deadlock.
    "transaction_isolation": "'READ-COMMITTED'",
    "completion_type": "'NO_CHAIN'",
}

OURS = "/* dm-operator */ "
"""Begins a DDL of ours that no source's statement has caused."""

_ENDED_JOBS = ("synced", "cancelled", "rollback done")
_JOB_SECONDS = 0.2

DEADLOCK = 1213
_DEADLOCK_RETRIES = 10


class Session:
    """`owns` asks the lease. `waiting` is called while a lock is awaited, and raises to stop."""

    def __init__(
        self,
        target: Connection,
        key: SubtaskKey,
        *,
        owns: Callable[[], bool],
        waiting: Callable[[], None],
    ) -> None:
        self.target = target
        self.key = key
        self.ledger = target.endpoint.checkpoint_schema
        self.epoch: int | None = None
        self.open = False
        self.slot = ""
        """The name of the lock that it holds as a writer."""
        self.comment = OURS
        """Goes before each DDL."""
        self._owns = owns
        self._waiting = waiting
        target.configure(SETTINGS)

    def take_slot(self, slot: int) -> None:
        self.slot = fence.slot_lock(self.ledger, self.key, slot)
        locks.acquire(self.target, self.slot, self._waiting)

    def another(self, target: Connection, slot: int) -> "Session":
        """One more session of the same owner, under the same epoch."""
        session = Session(target, self.key, owns=self._owns, waiting=self._waiting)
        session.epoch = self.epoch
        session.take_slot(slot)
        session.confirm()
        return session

    def take_over(self) -> None:
        """Fence every earlier owner."""
        fence.require_lease(self._owns)
        fence.raise_epochs(self.target, [self.key])
        self.take_slot(fence.MAIN_SLOT)
        self.epoch = fence.read_epoch(self.target, self.key)
        assert self.epoch is not None

    def check_epoch(self) -> None:
        if fence.read_epoch(self.target, self.key) != self.epoch:
            raise fence.fenced_out()

    def confirm(self) -> None:
        """Raise unless this owner may still write."""
        self.check_epoch()
        fence.require_lease(self._owns)

    def begin(self) -> None:
        if not self.open:
            self.target.execute("BEGIN")
            self.open = True

    def commit(self) -> None:
        self.confirm()
        self.target.execute("COMMIT")
        self.open = False

    def rollback(self) -> None:
        if self.open:
            self.open = False
            self.target.execute("ROLLBACK")

    def retrying(self, transaction: Callable[[], T]) -> T:
        """Run a whole transaction, again if the target ends it to break a deadlock."""
        for attempt in itertools.count():
            try:
                return transaction()
            except SqlError as error:
                if error.code != DEADLOCK or attempt == _DEADLOCK_RETRIES:
                    raise
                self.rollback()
        raise AssertionError

    def ddl(self, sql: str | bytes) -> None:
        assert not self.open, "DDL would commit rows without their checkpoint"
        self.confirm()
        encoded = sql.encode(errors="surrogateescape") if isinstance(sql, str) else sql
        self.target.execute(self.comment.encode() + encoded)

    def await_ddl(self, table: TableName) -> None:
        """On some servers, the DDL of an earlier owner outlives its session."""
        jobs = self.target.dialect.target.ddl_jobs
        while jobs and self.target.rows(
            f"SELECT 1 FROM {jobs} WHERE LOWER(db_name) = %s AND LOWER(table_name) = %s "
            "AND state NOT IN %s",
            [*map(str.lower, table), _ENDED_JOBS],
        ):
            self._waiting()
            time.sleep(_JOB_SECONDS)

    @contextlib.contextmanager
    def locked(self, name: str) -> Iterator[None]:
        with locks.locked(self.target, name, self._waiting):
            yield
