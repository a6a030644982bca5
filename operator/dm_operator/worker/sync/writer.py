"""Sending rows to the target, in statements of bounded size."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator

from dm_operator.api.task import OnDuplicate
from dm_operator.ledger.session import LENIENT_MODE, STRICT_MODE, Session
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.inspect import definition
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.mysql.values.literals import Row
from dm_operator.problem import Problem
from dm_operator.worker.sync.batch import Batch, Change, Net
from dm_operator.worker.sync.binding import Binding, PartialRow

STATEMENT_BYTES = 1 << 20
# Beyond a few thousand ranges the optimizer gives up on the index.
_KEYS_A_STATEMENT = 1000
# With fewer, an upsert saves less than its round trips cost.
UPSERT_ROWS = 32
_DUPLICATE = (1062, 1586, 1761, 1762)


class Outgrown(Exception):
    """A target table has gained a column or a unique key since it was bound."""


class Writer:
    """Writes into the session's open transaction. `check` raises to stop between statements."""

    def __init__(self, session: Session, check: Callable[[], None]) -> None:
        self._session = session
        self._check = check
        self._max_packet = int(session.target.value("SELECT @@max_allowed_packet"))

    def apply(self, batch: Batch) -> Counter[TableName]:
        """Return how many changes found no row, by target table."""
        missing: Counter[TableName] = Counter()
        for step in batch.steps:
            if isinstance(step, Change):
                missing[step.binding.target] += self._change(step)
            else:
                missing[next(iter(step)).target] += self._replace(list(step.values()))
        return +missing

    def insert(
        self, binding: Binding, rows: Collection[Row], on_duplicate: OnDuplicate | None = None
    ) -> None:
        """`on_duplicate` is given by the load alone."""
        head = binding.insert_head(b"REPLACE" if on_duplicate is OnDuplicate.REPLACE else b"INSERT")
        tail = binding.keep_existing() if on_duplicate is OnDuplicate.IGNORE else b""
        self._send(binding, head, rows, tail, loading=on_duplicate is not None)

    def _send(
        self,
        binding: Binding,
        head: bytes,
        rows: Collection[Row],
        tail: bytes,
        *,
        loading: bool = False,
    ) -> int:
        affected = 0
        with self._mode_for(binding, rows):
            for values in _bounded(binding.values(rows)):
                sql = b"".join((head, b"(", b"),(".join(values), b")", tail))
                affected += self._run(binding, sql, loading=loading)
        return affected

    def _replace(self, nets: list[Net]) -> int:
        """Return how many of the former rows were missing."""
        parts = [net.split(UPSERT_ROWS) for net in nets]
        plain = [rest for _, rest in parts]
        missing = sum(map(self._delete, plain))
        for updates, _ in parts:
            if updates and not self._upsert(updates):
                missing += self._delete(updates)
                plain.append(updates)
        if replacing := [net.binding for net in nets if net.gone and net.rows]:
            self._check_table(replacing)
        for net in plain:
            self.insert(net.binding, net.rows.values())
        return missing

    def _upsert(self, net: Net) -> bool:
        """Overwrite all the rows, or none."""
        binding, rows = net.binding, net.rows.values()
        self._run(binding, b"SAVEPOINT upsert")
        affected = self._send(binding, binding.insert_head(), rows, binding.overwrite_existing())
        # A changed row counts two. One may mean missing or unchanged, and only a delete can tell.
        if affected != 2 * len(rows):
            self._run(binding, b"ROLLBACK TO SAVEPOINT upsert")
        return affected == 2 * len(rows)

    def _delete(self, net: Net) -> int:
        gone, found = list(net.gone.values()), 0
        for start in range(0, len(gone), _KEYS_A_STATEMENT):
            some = gone[start : start + _KEYS_A_STATEMENT]
            found += self._run(net.binding, net.binding.delete_keys(some))
        return len(gone) - found

    def _check_table(self, bindings: list[Binding]) -> None:
        """After the first write, whose lock keeps the table as it is until the commit."""
        schema = parse_create_table(definition(self._session.target, bindings[0].target) or "")
        if any(binding.outgrown_by(schema) for binding in bindings):
            raise Outgrown

    def _change(self, change: Change) -> int:
        binding, before, after = change.binding, change.before, change.after
        with self._mode_for(binding, [after] if after else []), self._cascading(change.cascade):
            if before is None:
                assert after is not None
                return 1 - self._run(binding, binding.insert(after))
            sql = binding.delete(before) if after is None else binding.update(before, after)
            if self._run(binding, sql):
                return 0
            if after and change.restore:
                self._run(binding, binding.insert(after))
            return 1

    def _mode_for(
        self, binding: Binding, rows: Collection[PartialRow]
    ) -> contextlib.AbstractContextManager[None]:
        lenient, strict = f"sql_mode = '{LENIENT_MODE}'", f"sql_mode = '{STRICT_MODE}'"
        return self._setting(binding.needs_leniency(rows), lenient, strict)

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

    def _run(self, binding: Binding, sql: bytes, *, loading: bool = False) -> int:
        self._check()
        if len(sql) >= self._max_packet:
            raise Problem(
                "RowTooLarge",
                f"a row of {binding.name} needs a statement of {len(sql)} bytes. "
                "Raise max_allowed_packet on the target above that.",
            )
        self._session.begin()
        try:
            return self._session.target.execute(sql)
        except SqlError as error:
            if error.transient:
                raise
            raise _refused(binding, error, loading) from None


def _refused(binding: Binding, error: SqlError, loading: bool) -> Problem:
    cause = f"a row of {binding.name} cannot be written to {binding.target}: {error.message}."
    if error.code not in _DUPLICATE:
        fix = "Mend the target table, or raise reload.serial to copy it anew."
        return Problem("ApplyFailed", f"{cause} {fix}")
    choice = ", set load.onDuplicate" if loading else ""
    return Problem(
        "DuplicateKey",
        f"{cause} Another shard or writer has that key. Remove the other row from the "
        f"target{choice}, or raise reload.serial to copy the table anew.",
    )


def _bounded(values: list[bytes]) -> Iterator[list[bytes]]:
    start = size = 0
    for end, value in enumerate(values):
        if size and size + len(value) > STATEMENT_BYTES:
            yield values[start:end]
            start, size = end, 0
        size += len(value) + 3
    if size:
        yield values[start:]
