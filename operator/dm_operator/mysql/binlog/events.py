"""What a binlog stream yields. A transaction is Begin, its contents, then Commit or XaPrepare.

The classes are not frozen, since that would triple the cost of making one.
"""

from dataclasses import dataclass, field
from enum import StrEnum

from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Gtid


@dataclass(slots=True)
class Begin:
    """`timestamp` is when this source committed the transaction."""

    gtid: Gtid | None
    timestamp: float
    original: int = 0
    """When its first server committed it, in microseconds."""
    place: tuple[str, int] = field(default=("", 0), compare=False)

    @property
    def name(self) -> str:
        """The same on every replica. A reset binlog uses GTIDs and offsets again, but not times."""
        return f"{self.gtid or ':'.join(map(str, self.place))}@{self.original}"


@dataclass(slots=True, eq=False)
class TableMap:
    """Compares by identity. `layout` stays unread until someone wants the table's rows."""

    name: TableName
    layout: bytes = field(repr=False)
    described: bool = True
    """Whether the optional part of its layout is as MySQL writes it."""


class RowsKind(StrEnum):
    INSERT = "insert"
    UPDATE = "update"
    DELETE = "delete"


@dataclass(slots=True)
class Rows:
    """Undecoded row images, from the event that ends at `file`:`offset`.

    `columns` has a bit for each column that the images hold; an update's after images hold
    `columns_after`. With `json_diffs`, an after image may give a document as changes to it.
    """

    table: TableMap
    kind: RowsKind
    foreign_key_checks: bool
    width: int
    columns: int
    columns_after: int
    json_diffs: bool
    body: bytes = field(repr=False)
    file: str
    offset: int

    def release(self) -> None:
        """Free a large body, which its one reader is done with. Nothing keeps such an event."""
        if isinstance(self.body, bytearray):
            self.body.clear()

    @property
    def partial(self) -> bool:
        """Whether an image may lack a column."""
        return self.columns & self.columns_after != (1 << self.width) - 1


@dataclass(frozen=True, slots=True, kw_only=True)
class QueryContext:
    """What gave a statement its meaning. Collations and locales are ids; None was not logged."""

    timestamp: float
    sql_mode: int = 0
    client_collation: int = 255
    connection_collation: int = 255
    server_collation: int = 255
    time_zone: str | None = None
    explicit_defaults_for_timestamp: bool | None = None
    default_collation_for_utf8mb4: int | None = None
    lc_time_names: int = 0
    flags: int = field(default=0, compare=False)


@dataclass(slots=True)
class Query:
    """`sql` is in the client's charset. `error_code` is not 0 if it failed part way."""

    schema: str
    sql: bytes
    context: QueryContext
    error_code: int = 0
    databases: tuple[str, ...] | None = None
    """All that it read or wrote, through triggers and views too. None if they were not logged."""


@dataclass(slots=True)
class Commit:
    pass


@dataclass(slots=True)
class XaStart:
    """Follows Begin in an XA transaction, which may still end in a Commit of one phase."""

    xid: str


@dataclass(slots=True)
class XaPrepare:
    """Ends a transaction whose fate a later XaOutcome tells. `xid` is like X'61',X'',1."""

    xid: str


@dataclass(slots=True)
class XaOutcome:
    xid: str
    committed: bool


@dataclass(slots=True)
class Unread:
    """Rows of this table have changed, and the source will not say how."""

    table: TableName


Event = Begin | Rows | Query | Commit | XaStart | XaPrepare | XaOutcome
