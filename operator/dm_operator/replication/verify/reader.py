"""Checksums and row digests, which the servers compute, so that no row crosses the network.

A checksum is a count and a sum of digests. Sums add up across shards, and, unlike an XOR, two
equal rows do not cancel out.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from dm_operator.ledger.records import Range
from dm_operator.mysql.binlog.decoder import Image
from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import Column, TableSchema
from dm_operator.mysql.values.compare import ordered
from dm_operator.mysql.values.literals import Row, string_bytes
from dm_operator.mysql.values.select import RowReader
from dm_operator.replication.tables import ranges
from dm_operator.replication.verify.comparison import Comparison, Side
from dm_operator.replication.verify.servers import Servers
from dm_operator.replication.verify.values import Field, digest

T = TypeVar("T")

Bound = tuple[bytes, ...]
Span = tuple[Bound | None, Bound | None]  # above the first, up to and including the second
Identity = tuple[bytes | None, ...]
"""A row's key. Where that is no use as a bound, each column's start and then a digest of it."""
Rows = Mapping[Identity, Sequence[str]]
"""The sorted digests of the rows with each identity."""

_KEYS_A_QUERY = 500
_IMAGES_A_QUERY = 100
_STATEMENT_BYTES = 1 << 18
_LABEL_BYTES = 64
_DIGEST = re.compile(rb"[0-9a-f]{32}")
_MARK = Column(name="dm-operator digest", type="varbinary")


class Checksum(NamedTuple):
    rows: int = 0
    total: int = 0

    @classmethod
    def of_all(cls, parts: Iterable["Checksum"]) -> "Checksum":
        return cls(*map(sum, zip(*parts, strict=True)))


class Reader:
    def __init__(self, servers: Servers, comparison: Comparison) -> None:
        self._servers = servers
        self.comparison = comparison
        self._digest = digest(comparison.fields)
        summed = digest(comparison.fields, digits=16)
        self._sums = b"COUNT(*), SUM(CAST(CONV(%b,16,10) AS UNSIGNED))" % summed
        self._identifying = comparison.key or comparison.fields
        self._mark = digest(self._identifying)
        self._bucket = b"LEFT(%b,3)" % self._mark
        self._identity = self._identity_sql({field: field.sql for field in comparison.fields})

    def checksum(self, side: Side, span: Span) -> Checksum:
        ((rows, total),) = self._select(side, self._sums, self._within(side, span))
        return Checksum(int(rows), int(total or 0))

    def cut(self, side: Side, span: Span, rows: int) -> Bound | None:
        """The key that ends the span's first so many rows, if it has more."""
        select = partial(self._select, side, self._identity)
        found = ranges.cut(select, side.table, self._key(side), self.range(side, span), rows)
        return None if found in span else found

    def rows_within(self, side: Side, span: Span) -> Rows:
        return self._rows(side, [self._within(side, span)])

    def buckets(self, side: Side) -> dict[str, Checksum]:
        """The whole table in one scan, in 4,096 parts that need no index."""
        found = self._select(side, b"%b, %b" % (self._bucket, self._sums), b"TRUE GROUP BY 1")
        return {bucket: Checksum(int(rows), int(total)) for bucket, rows, total in found}

    def rows_in_buckets(self, side: Side, buckets: Collection[str]) -> Rows:
        return self._rows(side, [_among(self._bucket, [name.encode() for name in buckets])])

    def rows_of(self, side: Side, identities: Collection[Identity]) -> Rows:
        found = self._rows(side, self._finding(side, identities))
        # A collation may match more than was asked for.
        return {key: rows for key, rows in found.items() if key in identities}

    def select(self, side: Side, what: bytes, identity: Identity) -> tuple[Any, ...] | None:
        (test,) = self._finding(side, [identity])
        return next(iter(self._select(side, what, test + b" LIMIT 1")), None)

    def whole_rows(
        self, side: Side, schema: TableSchema, identities: Collection[Identity]
    ) -> Iterator[tuple[Identity, Row]]:
        """As literals, from a table without a key."""
        if not identities:
            return
        reader = RowReader(
            replace(schema, columns=(*schema.writable, _MARK)),
            json_table=self._servers[side.source].dialect.json_table,
        )
        (test,) = self._finding(side, identities)
        columns = b",".join(quote(column.name).encode() for column in schema.writable)
        inner = b"SELECT %b, %b AS %b FROM %b WHERE %b" % (
            columns,
            self._mark,
            quote(_MARK.name).encode(),
            side.relation,
            test,
        )
        with self._servers.connect(side.source) as source:
            for *row, mark in reader.read(
                source, b"SELECT %b FROM (%b) t" % (reader.select_list.encode(), inner)
            ):
                yield (string_bytes(mark),), tuple(row)

    def deleting(self, copies: Mapping[Identity, int | None]) -> list[bytes]:
        """Statements for the target, for so many copies of each row. None is all of them."""
        target = self.comparison.target
        wholly = [identity for identity, count in copies.items() if count is None]
        tests = self._finding(target, wholly) if wholly else []
        tests += [
            b"%b LIMIT %d" % (self._finding(target, [i])[0], n) for i, n in copies.items() if n
        ]
        return [b"DELETE FROM %b WHERE %b" % (target.table.sql.encode(), test) for test in tests]

    def _finding(self, side: Side, identities: Collection[Identity]) -> list[bytes]:
        if self.comparison.ranged:
            return [self._keys(side, some) for some in _batches(list(identities), _KEYS_A_QUERY)]
        return [_among(self._mark, [identity[-1] or b"" for identity in identities])]

    def identities(self, side: Side, images: Iterable[Image]) -> dict[Image, Identity] | None:
        """Of rows from the binlog. None if one lacks the columns that tell, or is too large."""
        needed = self._identifying
        literals = {image: self._literals(side, image, needed) for image in images}
        lists = {image: self._identity_sql(found) for image, found in literals.items() if found}
        rows = self._evaluate(side, set(lists.values()))
        if len(lists) < len(literals) or any(sql not in rows for sql in lists.values()):
            return None
        return {image: rows[sql] for image, sql in lists.items()}

    def digests(self, side: Side, images: Iterable[Image]) -> dict[Image, str]:
        """Of those rows from the binlog that are whole, and not too large."""
        fields = self.comparison.fields
        literals = {image: self._literals(side, image, fields) for image in images}
        lists = {i: digest(fields, [at[f] for f in fields]) for i, at in literals.items() if at}
        rows = self._evaluate(side, set(lists.values()))
        return {image: str(rows[sql][0]) for image, sql in lists.items() if sql in rows}

    def show(self, identity: Identity) -> str:
        target = self.comparison.target
        parts = [
            f"{field.name}={field.show(value, target.column(field).charset)}"
            for field, value in zip(self.comparison.key, identity, strict=False)
        ]
        return ", ".join(parts or [f"a row with the digest {(identity[-1] or b'').decode()}"])

    def _identity_sql(self, subjects: Mapping[Field, bytes]) -> bytes:
        values = [
            b"CAST(%b AS BINARY)" % field.value(subjects[field]) for field in self.comparison.key
        ]
        if not self.comparison.ranged:
            mark = digest(self._identifying, [subjects[field] for field in self._identifying])
            values = [b"LEFT(%b,%d)" % (value, _LABEL_BYTES) for value in values]
            values.append(b"CAST(%b AS BINARY)" % mark)
        return b",".join(values)

    def _select(self, side: Side, what: bytes, where: bytes) -> list[tuple[Any, ...]]:
        sql = b"SELECT %b FROM %b WHERE %b" % (what, side.relation, where)
        return self._servers.scan(side, sql)

    def _rows(self, side: Side, tests: Sequence[bytes]) -> Rows:
        found: defaultdict[Identity, list[str]] = defaultdict(list)
        for test in tests:
            here: defaultdict[Identity, list[str]] = defaultdict(list)
            for row in self._select(side, b"%b, %b" % (self._identity, self._digest), test):
                here[row[:-1]].append(str(row[-1]))
            found.update(here)  # not added: two tests may match the same row
        return {identity: sorted(digests) for identity, digests in found.items()}

    def _bound(self, side: Side, bound: Identity) -> list[bytes]:
        pairs = zip(self.comparison.key, bound, strict=True)
        return [field.literal(value or b"", side.column(field)) for field, value in pairs]

    def _key(self, side: Side) -> list[Column]:
        return [side.column(field) for field in self.comparison.key]

    def range(self, side: Side, span: Span) -> Range:
        """As literals for that side's columns."""
        low, high = (tuple(self._bound(side, bound)) if bound else None for bound in span)
        return low, high

    def _within(self, side: Side, span: Span) -> bytes:
        return ranges.within(self._key(side), self.range(side, span))

    def _keys(self, side: Side, keys: Sequence[Identity]) -> bytes:
        names = [field.sql for field in self.comparison.key]
        columns = self._key(side)
        values = [list(map(ordered, columns, self._bound(side, key))) for key in keys]
        if len(names) == 1:
            return b"%b IN (%b)" % (names[0], b",".join(value for (value,) in values))
        tests = (
            b" AND ".join(b"%b=%b" % pair for pair in zip(names, v, strict=True)) for v in values
        )
        return b" OR ".join(tests)

    def _literals(self, side: Side, image: Image, fields: Collection[Field]) -> dict[Field, bytes]:
        """Empty unless the image has them all."""
        by_name = {c.name.lower(): v for c, v in zip(side.schema.writable, image, strict=True)}
        found = {field: value for field in fields if (value := by_name.get(field.name.lower()))}
        return found if len(found) == len(fields) else {}

    def _evaluate(self, side: Side, lists: Collection[bytes]) -> dict[bytes, tuple[Any, ...]]:
        """Each select list's row, but for the few that would make too large a statement."""
        found, waiting = {}, [sql for sql in lists if len(sql) <= _STATEMENT_BYTES]
        while waiting:
            some = [waiting.pop()]
            while (
                waiting and len(some) < _IMAGES_A_QUERY and sum(map(len, some)) < _STATEMENT_BYTES
            ):
                some.append(waiting.pop())
            union = b" UNION ALL ".join(b"SELECT %d,%b" % pair for pair in enumerate(some))
            found.update({some[row[0]]: row[1:] for row in self._servers.rows(side.source, union)})
        return found


def id_of(identity: Identity) -> str:
    return ".".join((part or b"").hex() for part in identity)


def identity_of(text: str, comparison: Comparison) -> Identity | None:
    """The inverse of `id_of`. It comes from a user, so only what is safe in SQL passes."""
    try:
        parts = tuple(map(bytes.fromhex, text.split(".")))
    except ValueError:
        return None
    if len(parts) != len(comparison.key) + (not comparison.ranged):
        return None
    if not comparison.ranged:
        return parts if _DIGEST.fullmatch(parts[-1]) else None
    pairs = zip(comparison.key, parts, strict=True)
    return parts if all(field.accepts(part) for field, part in pairs) else None


def merged(parts: Iterable[Rows]) -> Rows:
    found: defaultdict[Identity, list[str]] = defaultdict(list)
    for part in parts:
        for identity, digests in part.items():
            found[identity] += digests
    return {identity: sorted(digests) for identity, digests in found.items()}


def _among(subject: bytes, hexes: Sequence[bytes]) -> bytes:
    return b"%b IN (%b)" % (subject, b",".join(b"'%b'" % text for text in hexes))


def _batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
