"""Leaving out the single transactions that `spec.sources[].overrides` names, and offering to."""

import json
from collections.abc import Iterable

from dm_operator.api.shape import Shape
from dm_operator.api.task import Override
from dm_operator.ledger.records import Skipped, TableRecord
from dm_operator.mysql.binlog.decoder import RowDecoder
from dm_operator.mysql.binlog.events import Begin, Rows
from dm_operator.mysql.schema import parse_create_table
from dm_operator.problem import Problem

_REMEMBERED_BYTES = 1 << 16  # for each table and override
_SKIPPABLE = {"DuplicateKey", "ApplyFailed", "RowTooLarge", "PartialRowImage", "UnsupportedValue"}
_SKIPPABLE |= {"UnsupportedStatement", "UnreadableStatement"}
_REPLACEABLE = {"DDLFailed", "UnsupportedDDL"}


class Overrides:
    def __init__(self, source: str, overrides: Iterable[Override]) -> None:
        self._source = source
        self.by_name = {override.at.strip(): override for override in overrides}

    def blame(self, problem: Problem, begin: Begin) -> None:
        """Say which transaction has failed, with the lines that would get past it."""
        problem.at = begin.name
        if problem.reason not in _SKIPPABLE | _REPLACEABLE or problem.at in self.by_name:
            return
        at = json.dumps(problem.at)
        problem.message += (
            f" To leave this transaction out, add to {self._source} in spec.sources: "
            f"overrides: [{{at: {at}, skip: true}}]"
        )
        if problem.reason in _REPLACEABLE:
            problem.message += ' Or, in place of skip, give replaceWith: ["ALTER TABLE …"]'


def with_skipped(record: TableRecord, at: str, rows: Rows) -> TableRecord:
    """The record, knowing of these rows. Their difference is then one that the spec declares."""
    schema = parse_create_table(record.definition)
    known = next((each.rows for each in record.skipped if each.at == at), ())
    room = _REMEMBERED_BYTES - sum(len(value) for row in known for value in row.values())
    found = list(known)
    name_of = (record.shape or Shape()).name_of
    # Any other column may hold the very value that could not be read.
    wanted = {c.name for c in schema.key or schema.writable if name_of(c.name)}
    unread = frozenset(c.name for c in schema.writable) - wanted
    for change in RowDecoder(rows.table, schema, unread=unread).decode(rows) if room > 0 else ():
        for image in filter(None, change):
            pairs = zip(schema.writable, image, strict=True)
            row = {c.name: v for c, v in pairs if v and c.name in wanted}
            room -= sum(map(len, row.values()))
            found += [row] if room > 0 else []
    others = (each for each in record.skipped if each.at != at)
    return record.but(skipped=(*others, Skipped(at=at, rows=tuple(found))))
