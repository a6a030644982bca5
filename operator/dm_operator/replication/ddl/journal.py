"""Running DDL exactly once, although it cannot share a transaction with its checkpoint.

Before each step, the checkpoint records a witness: the definition of a table that the step will
change. After a crash, a changed witness shows that the step ran.
"""

from collections.abc import Callable, Iterable

from dm_operator.ledger.catalog import Catalog, Edit
from dm_operator.ledger.records import Journal
from dm_operator.ledger.session import Session
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.inspect import definition
from dm_operator.mysql.names import TableName


class Steps:
    """The steps of one source statement, `change`."""

    def __init__(self, catalog: Catalog, session: Session, lane: int, change: str) -> None:
        self._catalog = catalog
        self._session = session
        self._lane = lane
        stored = catalog.lanes[lane].journal
        self._journal = stored if stored and stored.change == change else Journal(change=change)

    def began(self, step: str) -> bool:
        return step == self._journal.running or step in self._journal.done

    def once(self, step: str, witness: TableName, run: Callable[[], None]) -> None:
        """A step that leaves the witness as it was must be one that can safely run twice."""
        journal = self._journal
        if step in journal.done:
            return
        seen = definition(self._session.target, witness)
        if journal.running != step or journal.witness == seen:
            self._save(journal.but(running=step, witness=seen))
            try:
                run()
            except SqlError as error:
                # It surely failed, so what a person now does to the table is no sign that it ran.
                if not error.transient:
                    self._save(journal.but(running=None, witness=None))
                raise
        self._save(journal.but(running=None, witness=None, done=(*journal.done, step)))

    def renaming(self, shards: Iterable[TableName]) -> None:
        self._save(self._journal.but(renaming=tuple(sorted({*self._journal.renaming, *shards}))))

    def _save(self, journal: Journal) -> None:
        lane = self._catalog.lanes[self._lane].but(journal=journal)
        self._catalog.commit(self._session, Edit(lanes={self._lane: lane}))
        self._journal = journal
