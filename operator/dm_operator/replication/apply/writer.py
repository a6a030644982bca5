"""Running a batch's statements on the target, and explaining what it refuses."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from dm_operator.api.task import OnDuplicate
from dm_operator.ledger import marks
from dm_operator.ledger.records import Doubt
from dm_operator.ledger.session import LENIENT_MODE, STRICT_MODE, Session
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.inspect import definition
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.mysql.values.literals import Row
from dm_operator.problem import Problem
from dm_operator.replication.apply import keyless
from dm_operator.replication.apply.batch import Change
from dm_operator.replication.apply.dml import PartialRow, TableDml
from dm_operator.replication.apply.statements import Fold, Operation, Replacement, Values
from dm_operator.replication.doubts import Compromised

_DUPLICATE = (1062, 1586, 1761, 1762)
# What a lenient source cuts to fit, takes for NULL, or compares with a mere warning.
_DOES_NOT_FIT = (1048, 1264, 1265, 1292, 1365, 1366, 1406, 1411, 3156, 3751, 3752, 3819, 3907)
_NO_PARENT = 1452
_ROWS_A_CHECK = 500
_NO_CASCADE = Doubt("the target lacked a parent row, and so could not repeat its cascade")
_ORPHANED = Doubt("the target could not repeat a cascade from a row without its parent", ours=True)


class DuplicateKey(Compromised):
    def __init__(self, dml: TableDml, message: str) -> None:
        cause = f"a row of {dml.name} met another with its key"
        super().__init__("DuplicateKey", message, cause, [dml.target])
        self.table = dml.name


class _Orphan(Problem):
    """A where may have left the row's parent out."""


class TargetTableChanged(Exception):
    """A target table has gained a column or a unique key since it was bound."""


class Writer:
    """Writes into the session's open transaction. `check` raises to stop between statements."""

    def __init__(self, session: Session, check: Callable[[], None]) -> None:
        self._session = session
        self._check = check
        self.doubts: dict[TableName, Doubt] = {}
        """For the caller to commit with the rows, and to clear."""
        self._max_packet = int(session.target.value("SELECT @@max_allowed_packet"))

    def apply(self, operations: list[Operation], paths: marks.Paths) -> Counter[TableName]:
        """Return how many changes found no row, by target table."""
        missing: Counter[TableName] = Counter()
        if operations:
            marks.write(self._session, paths)
        for operation in operations:
            if isinstance(operation, Change):
                missing[operation.dml.target] += self._change(operation)
            else:
                missing[operation.target] += self._fold(operation)
        return +missing

    def load(self, values: Values, on_duplicate: OnDuplicate) -> bool:
        """Return whether the target had any of their keys."""
        dml, collided = values.dml, False
        verb = b"REPLACE" if on_duplicate is OnDuplicate.REPLACE else b"INSERT"
        tail = dml.keep_existing() if on_duplicate is OnDuplicate.IGNORE else b""
        for some in (replace(values, lists=[each]) for each in values.lists):
            try:
                self._send(b"INSERT", some, b"", loading=True)
            except DuplicateKey:
                if on_duplicate is OnDuplicate.ERROR:
                    raise
                self._send(verb, some, tail)
                collided = True
        return collided

    def restore(self, dml: TableDml, rows: list[Row]) -> None:
        """Give these rows their values, and leave all else in the table as it is."""
        if dml.upserts:
            self._send(b"INSERT", Values.of(dml, rows), dml.overwrite_existing())
        else:
            for row in rows:
                with contextlib.suppress(DuplicateKey):  # the next comparison shows that row
                    self._change(Change(dml, row, row, restore=True))

    def fix(self, dml: TableDml, statements: Sequence[bytes]) -> None:
        with self._lenient(True):
            for statement in statements:
                self._run(dml, statement)

    def clear(self, dml: TableDml, where: bytes) -> None:
        self._run(dml, dml.delete_within(where))

    def _send(self, verb: bytes, values: Values, tail: bytes, *, loading: bool = False) -> int:
        dml = values.dml
        head = dml.insert_head(verb)
        with self._lenient(values.lenient):
            return sum(
                self._run(dml, b"".join((head, some, tail)), loading=loading)
                for some in values.lists
            )

    def _check_computed(self, dml: TableDml, rows: Sequence[PartialRow]) -> None:
        for start in range(0, len(rows), _ROWS_A_CHECK):
            if dml.target in self.doubts:
                return
            if self._run(dml, dml.miscomputed(rows[start : start + _ROWS_A_CHECK])):
                self.doubts[dml.target] = dml.mapping.miscomputed()

    def _fold(self, fold: Fold) -> int:
        missing = sum(map(self._delete, fold.others))
        undone = [updates for updates in fold.updates if not self._upsert(updates)]
        missing += sum(map(self._delete, undone))
        if fold.rewriting:
            self._check_table(fold.rewriting)
        for each in (*undone, *fold.others):
            self._send(b"INSERT", each.values, b"")
        for each in (*fold.updates, *fold.others):
            self._check_computed(each.values.dml, each.values.computed)
        for values in fold.fleeting:
            self._run(values.dml, b"SAVEPOINT fleeting")
            self._send(b"REPLACE", values, b"")
            self._run(values.dml, b"ROLLBACK TO SAVEPOINT fleeting")
        return missing

    def _upsert(self, updates: Replacement) -> bool:
        """Overwrite all the rows, or none."""
        dml = updates.values.dml
        self._run(dml, b"SAVEPOINT upsert")
        try:
            affected = self._send(b"INSERT", updates.values, dml.overwrite_existing())
        except DuplicateKey:
            # Values may have been swapped under a unique key that is newer than the dml.
            affected = 0
        # A changed row counts two. One may mean missing or unchanged, and only a delete can tell.
        if affected == 2 * updates.gone:
            return True
        self._run(dml, b"ROLLBACK TO SAVEPOINT upsert")
        return False

    def _delete(self, rows: Replacement) -> int:
        dml = rows.values.dml
        if rows.keyless:
            return rows.gone - keyless.delete_rows(
                self._session.target,
                partial(self._run, dml),
                dml,
                rows.keyless,
                insert=lambda spare: self._send(b"INSERT", Values.of(dml, spare), b""),
                max_packet=self._max_packet,
            )
        return rows.gone - sum(self._run(dml, sql) for sql in rows.deletes)

    def _check_table(self, dmls: list[TableDml]) -> None:
        """After the first write, whose lock keeps the table as it is until the commit."""
        schema = parse_create_table(definition(self._session.target, dmls[0].target) or "")
        if any(dml.outgrown_by(schema) for dml in dmls):
            raise TargetTableChanged

    def _change(self, change: Change) -> int:
        dml, after = change.dml, change.after
        try:
            missing = self._write_change(change)
        except _Orphan:
            # One setting turns on both the cascades and the checks.
            missing = self._write_change(replace(change, cascade=False))
            self.doubts |= dict.fromkeys((dml.target, *change.children), _ORPHANED)
        if missing and change.cascade:
            self.doubts |= dict.fromkeys(change.children, _NO_CASCADE)
        if after and dml.mapping.computed:
            if None in after:
                self.doubts[dml.target] = dml.mapping.miscomputed()
            else:
                self._check_computed(dml, [after])
        return missing

    def _write_change(self, change: Change) -> int:
        dml, before, after = change.dml, change.before, change.after
        lenient = dml.needs_leniency([after] if after else [])
        with self._lenient(lenient), self._cascading(change.cascade):
            if before is None:
                assert after is not None
                return 1 - self._run(dml, dml.insert(after))
            sql = dml.delete(before) if after is None else dml.update(before, after)
            if self._run(dml, sql):
                return 0
            if after and change.restore:
                self._run(dml, dml.insert(after))
            return 1

    def _lenient(self, needed: bool) -> contextlib.AbstractContextManager[None]:
        return self._setting(needed, f"sql_mode = '{LENIENT_MODE}'", f"sql_mode = '{STRICT_MODE}'")

    def _cascading(self, needed: bool) -> contextlib.AbstractContextManager[None]:
        return self._setting(needed, "foreign_key_checks = 1", "foreign_key_checks = 0")

    @contextlib.contextmanager
    def _setting(self, needed: bool, during: str, afterwards: str) -> Iterator[None]:
        if not needed:
            yield
            return
        self._session.target.execute(f"SET {during}")
        try:
            yield
        finally:
            self._session.target.execute(f"SET {afterwards}")

    def _run(self, dml: TableDml, sql: bytes, *, loading: bool = False) -> int:
        self._check()
        if len(sql) >= self._max_packet:
            raise Problem(
                "RowTooLarge",
                f"a row of {dml.name} needs a statement of {len(sql)} bytes. "
                "Raise max_allowed_packet on the target above that.",
            )
        self._session.begin()
        try:
            try:
                return self._session.target.execute(sql)
            except SqlError as error:
                # Every written value fits its column, so this is one that the target computes.
                if not (dml.computes and error.code in _DOES_NOT_FIT):
                    raise
            with self._lenient(True):
                return self._session.target.execute(sql)
        except SqlError as error:
            if error.transient:
                raise
            if limit := self._session.target.dialect.target.limits.get(error.code):
                message = f"a row or a transaction of {dml.name} is too large for the target."
                raise Problem("RowTooLarge", f"{message} Raise {limit} there.") from None
            raise _refused(dml, error, loading) from None


def _refused(dml: TableDml, error: SqlError, loading: bool) -> Problem:
    cause = f"a row of {dml.name} cannot be written to {dml.target}: {error.message}."
    if error.code not in _DUPLICATE:
        fix = "Correct the target table, or raise reload.serial to copy it again."
        return (_Orphan if error.code == _NO_PARENT else Problem)("ApplyFailed", f"{cause} {fix}")
    choice = ", or set load.onDuplicate to Replace" if loading else ""
    return DuplicateKey(
        dml,
        f"{cause} If another shard has that key, give one of the two rows a new key on its "
        f"source, then raise reload.serial and name {dml.target} in reload.tables. If no source "
        f"has the row that is in the way, delete it from the target{choice}.",
    )
