"""The values of rows that a verification has named, for `kubectl dm verify --values`."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from dm_operator.api.config import TaskConfig
from dm_operator.api.results import RowList, RowValues
from dm_operator.ledger.tables import task_tables
from dm_operator.mysql.connection import Endpoint
from dm_operator.mysql.inspect import definition
from dm_operator.mysql.names import Shard, TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.replication.verify.comparison import Comparison, Side
from dm_operator.replication.verify.reader import Identity, Reader, identity_of
from dm_operator.replication.verify.servers import Servers
from dm_operator.replication.verify.values import Field, Form

MOST_CHARACTERS = 500
_MOST_ROWS = 10  # of one table


def side_by_side(
    config: TaskConfig,
    endpoint: Callable[[str | None], Endpoint],
    ids: Mapping[TableName, Sequence[str]],
) -> RowList:
    rows: list[RowValues] = []
    with contextlib.closing(Servers(endpoint)) as servers:
        tables = task_tables(servers[None], config.namespace, config.name)
        for table, wanted in ids.items():
            records = {
                Shard(source, name): record
                for source in config.source_names
                for name, record in tables.get(source, {}).items()
                if record.tracked and record.target == table
            }
            if records and (text := definition(servers[None], table)):
                target = Side(source=None, table=table, schema=parse_create_table(text))
                comparison = Comparison.of(target, records, dialects=servers.dialects(records))
                rows += _rows(Reader(servers, comparison), wanted[:_MOST_ROWS])
    return RowList(rows=tuple(rows))


def _rows(reader: Reader, ids: Sequence[str]) -> Iterator[RowValues]:
    comparison = reader.comparison
    names = tuple(field.name for field in comparison.fields)
    for text in ids:
        if identity := identity_of(text, comparison):
            found = (_read(reader, side, identity) for side in comparison.shards)
            ours, theirs = (
                next(filter(None, found), None),
                _read(reader, comparison.target, identity),
            )
            pairs = zip(names, ours or (), theirs or (), strict=False)
            yield RowValues(
                table=str(comparison.target),
                id=text,
                columns=names,
                source=tuple(shown for shown, _ in ours) if ours else None,
                target=tuple(shown for shown, _ in theirs) if theirs else None,
                differing=tuple(name for name, one, other in pairs if one[1] != other[1]),
            )


def _read(reader: Reader, side: Side, identity: Identity) -> list[tuple[str | None, object]] | None:
    """Each column's text, and what tells whether it is the very same value."""
    fields = reader.comparison.fields
    what = b",".join(b"%b,CONCAT(%b)" % (_shown(f), f.token(f.sql)) for f in fields)
    row = reader.select(side, what, identity)
    if row is None:
        return None
    texts = (t if t is None or len(t) <= MOST_CHARACTERS else f"{t[:-1]}…" for t in row[::2])
    return list(zip(texts, row[1::2], strict=True))


def _shown(field: Field) -> bytes:
    as_stored = field.cast == "UNSIGNED" or field.form is Form.JSON_TEXT  # an ENUM shows its label
    value = field.sql if as_stored else field.value(field.sql)
    if field.form is Form.BYTES:
        value = b"CONCAT('0x', HEX(LEFT(%b,%d)))" % (value, MOST_CHARACTERS)
    return b"LEFT(CONVERT(%b USING utf8mb4),%d)" % (value, MOST_CHARACTERS + 1)
