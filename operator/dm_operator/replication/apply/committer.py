"""Writing batches on a thread of their own, so that the next one is decoded meanwhile."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from dm_operator.ledger.catalog import Catalog, Edit
from dm_operator.ledger.session import Session
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName
from dm_operator.replication.apply.batch import Batch
from dm_operator.replication.apply.statements import Operation, render
from dm_operator.replication.apply.writer import Writer
from dm_operator.replication.notices import Notice, Notify


class Committer:
    """The session is this object's from `send` until `drain` returns."""

    def __init__(
        self,
        session: Session,
        catalog: Catalog,
        *,
        check: Callable[[], None],
        applied: Callable[[int], None],
        notify: Notify,
    ) -> None:
        self._catalog = catalog
        self._applied = applied
        self._notify = notify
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
        self.drain()
        self._sending = self._thread.submit(
            self._write, operations, batch.changes, checkpoint, then
        )

    def drain(self) -> None:
        sending, self._sending = self._sending, None
        if sending:
            sending.result()

    def idle_target(self) -> Connection:
        """The session's connection, once nothing is being written on it."""
        self.drain()
        return self._session.target

    def abandon(self) -> None:
        """Roll back what is not committed."""
        if self._sending:
            self._sending.exception()
        self._sending, self._missing, self._changes = None, Counter(), 0
        self._session.rollback()

    def close(self) -> None:
        self._thread.shutdown()

    def _write(
        self,
        operations: list[Operation],
        changes: int,
        checkpoint: Edit | None,
        then: Callable[[], None],
    ) -> None:
        def write() -> Counter[TableName]:
            missing = self._missing + self._writer.apply(operations)
            if checkpoint:
                edit = replace(checkpoint, missing_rows=missing.total())
                self._catalog.commit(self._session, edit)
            return missing

        # A deadlock undoes the whole transaction, and only a lone batch is at hand to repeat.
        self._missing = write() if self._session.open else self._session.retrying(write)
        self._changes += changes
        if checkpoint:
            self._committed()
        then()

    def _committed(self) -> None:
        self._applied(self._changes)
        for table in self._missing:
            message = (
                f"a change found no row in {table}, so that table has been written by others or "
                "was incomplete. missingRows in status counts such changes. Reload the table to "
                "make it whole."
            )
            self._notify(Notice(reason="MissingRows", message=message, warning=True))
        self._missing, self._changes = Counter(), 0
