"""Writing batches on a thread of their own, so that the next one is decoded meanwhile."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from dm_operator.ledger.catalog import Catalog, Edit
from dm_operator.ledger.records import Doubt
from dm_operator.ledger.session import Session
from dm_operator.mysql.names import TableName
from dm_operator.replication.apply.batch import Batch
from dm_operator.replication.apply.statements import Operation, render
from dm_operator.replication.apply.writer import Writer

_MISSING = Doubt("an update or a delete found no row on the target")


class Committer:
    """The session is this object's from `send` until `drain` returns."""

    def __init__(
        self,
        session: Session,
        catalog: Catalog,
        *,
        check: Callable[[], None],
        applied: Callable[[int], None],
        expects_missing: Callable[[TableName], bool],
    ) -> None:
        self._catalog = catalog
        self._applied = applied
        self._expects_missing = expects_missing
        self._session = session
        self._writer = Writer(session, check)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="writer")
        self._sending: Future[None] | None = None
        self._missing: Counter[TableName] = Counter()
        self._changes = 0

    @property
    def busy(self) -> bool:
        if self._sending and self._sending.done():
            self.drain()
        return self._sending is not None

    def send(self, batch: Batch, checkpoint: Edit | None, then: Callable[[], None]) -> None:
        """Without a checkpoint, the transaction stays open for the next batch."""
        operations = render(batch)
        batch.forget_rows()
        self.drain()
        self._sending = self._thread.submit(self._write, operations, batch, checkpoint, then)

    def drain(self) -> None:
        sending, self._sending = self._sending, None
        if sending:
            sending.result()

    def idle_session(self) -> Session:
        """Once nothing is being written on it."""
        self.drain()
        return self._session

    def abandon(self) -> None:
        """Roll back what is not committed."""
        if self._sending:
            self._sending.exception()
        self._sending, self._missing, self._changes = None, Counter(), 0
        self._writer.doubts.clear()
        self._session.rollback()

    def close(self) -> None:
        self._thread.shutdown()

    def _write(
        self,
        operations: list[Operation],
        batch: Batch,
        checkpoint: Edit | None,
        then: Callable[[], None],
    ) -> None:
        def write() -> Counter[TableName]:
            missing = self._missing + self._writer.apply(operations, batch.paths)
            self._writer.doubts |= batch.doubts
            if checkpoint:
                doubts = {table: _MISSING for table in missing if not self._expects_missing(table)}
                doubts |= {**self._writer.doubts, **checkpoint.doubts}
                edit = replace(checkpoint, missing_rows=missing.total(), doubts=doubts)
                self._catalog.commit(self._session, edit)
            return missing

        # A deadlock undoes the whole transaction, and only a lone batch is at hand to repeat.
        self._missing = write() if self._session.open else self._session.retrying(write)
        self._changes += batch.changes
        if checkpoint:
            self._committed()
        then()

    def _committed(self) -> None:
        self._applied(self._changes)
        self._writer.doubts.clear()
        self._missing, self._changes = Counter(), 0
