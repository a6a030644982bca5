"""Running DDL exactly once, although it cannot share a transaction with its checkpoint.

Before each step, the checkpoint records a witness: the definition of a table that the step will
change. After a crash, a changed witness shows that the step ran. A statement that may change no
definition is extended so that it does.
"""

from collections.abc import Callable, Iterable, Mapping

from dm_operator.ledger.catalog import Catalog, Edit
from dm_operator.ledger.locks import lock_name
from dm_operator.ledger.records import JournalRecord
from dm_operator.ledger.session import Session
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.ddl.marks import marked
from dm_operator.mysql.inspect import definition
from dm_operator.mysql.names import TableName
from dm_operator.mysql.tokens import literal

_RENAME = "rename"


class Journal:
    """The steps of one source statement, which `change` names by its place in the binlog."""

    def __init__(self, catalog: Catalog, session: Session, lane: int, change: str) -> None:
        self._catalog = catalog
        self._session = session
        self._lane = lane
        self.change = change
        stored = catalog.lanes[lane].journal
        self._record = (
            stored if stored and stored.change == change else JournalRecord(change=change)
        )

    def began_alter(self, part: str) -> bool:
        return self._began(self._alter_step(part))

    def began_rename(self) -> bool:
        return self._began(_RENAME)

    def alter(
        self, part: str, table: TableName, run: Callable[[str], None], *, comment: str | None
    ) -> None:
        """`run` appends its argument to the ALTER. `part` tells a statement's ALTERs apart.

        An ALTER that leaves the definition as it was and must not run twice gives the table's
        `comment`. It then marks the comment, which is put back afterwards.
        """
        mark = "" if comment is None else f", COMMENT {literal(marked('', 0))}"
        self._once(self._alter_step(part), table, lambda: run(mark))
        if comment is not None:
            self._session.ddl(f"ALTER TABLE {table.sql} COMMENT {literal(comment)}")

    def rename(self, renames: Mapping[TableName, TableName]) -> None:
        """A swap of like tables leaves no trace, so an empty witness is renamed along with them."""
        session = self._session
        prefix = lock_name(_RENAME, *session.key, self._lane).replace(":", "_")
        witness, renamed = (TableName(session.ledger, t) for t in (prefix, f"{prefix}_done"))
        if not self.began_rename():
            session.ddl(f"DROP TABLE IF EXISTS {renamed.sql}")
            session.ddl(f"CREATE TABLE IF NOT EXISTS {witness.sql} (id INT PRIMARY KEY)")
        pairs = [*_in_order(renames, prefix), (witness, renamed)]
        sql = "RENAME TABLE " + ", ".join(f"{old.sql} TO {new.sql}" for old, new in pairs)
        self._once(_RENAME, witness, lambda: session.ddl(sql))
        session.ddl(f"DROP TABLE IF EXISTS {renamed.sql}")

    def renaming(self, shards: Iterable[TableName]) -> None:
        self._save(self._record.but(renaming=tuple(sorted({*self._record.renaming, *shards}))))

    def _alter_step(self, part: str) -> str:
        return f"alter {self.change}{part}"

    def _began(self, step: str) -> bool:
        return step == self._record.running or step in self._record.done

    def _once(self, step: str, witness: TableName, run: Callable[[], None]) -> None:
        record = self._record
        if step in record.done:
            return
        self._session.await_ddl(witness)
        seen = definition(self._session.target, witness)
        if record.running != step or record.witness == seen:
            self._save(record.but(running=step, witness=seen))
            try:
                run()
            except SqlError as error:
                # It surely failed, so what a person now does to the table is no sign that it ran.
                if not error.transient:
                    self._save(record.but(running=None, witness=None))
                raise
        self._save(record.but(running=None, witness=None, done=(*record.done, step)))

    def _save(self, record: JournalRecord) -> None:
        lane = self._catalog.lanes[self._lane].but(journal=record)
        self._catalog.commit(self._session, Edit(lanes={self._lane: lane}))
        self._record = record


def _in_order(
    renames: Mapping[TableName, TableName], prefix: str
) -> list[tuple[TableName, TableName]]:
    """Through spare names where one table takes the name of another."""
    if renames.keys().isdisjoint(renames.values()):
        return list(renames.items())
    spare = {old: TableName(old.schema, f"{prefix}_{n}") for n, old in enumerate(renames)}
    return [*spare.items(), *((spare[old], new) for old, new in renames.items())]
