"""What the threads of one attempt at a subtask share."""

import contextlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from dm_operator.api.config import TaskConfig
from dm_operator.api.routing import Router
from dm_operator.ledger.catalog import Catalog
from dm_operator.ledger.records import SubtaskKey
from dm_operator.ledger.session import Session
from dm_operator.mysql.inspect import ServerFacts
from dm_operator.mysql.names import TableName
from dm_operator.replication.connections import Links
from dm_operator.replication.contract import Host, Notice
from dm_operator.replication.progress import Meter
from dm_operator.replication.tables.selection import selected

_REMEMBERED_NOTICES = 1000


class Merges:
    """What this attempt has learnt of the merged tables that it writes."""

    def __init__(self) -> None:
        self.restless: frozenset[TableName] = frozenset()
        """Those that had something left to do when last seen."""
        self.unregistered: dict[TableName, tuple[tuple[str, ...], float]] = {}
        """The sources that each still waits to meet, and when that was read."""

    def note(self, table: TableName, *, restless: bool) -> None:
        self.restless = self.restless | {table} if restless else self.restless - {table}


@dataclass(frozen=True, kw_only=True)
class Attempt:
    config: TaskConfig
    key: SubtaskKey
    epoch: int
    host: Host
    links: Links
    router: Router
    catalog: Catalog
    meter: Meter
    source_facts: ServerFacts
    merges: Merges = field(default_factory=Merges)
    answers: deque[tuple[object, str]] = field(default_factory=lambda: deque(maxlen=16))
    """The oracle's latest, with their questions, since shards repeat each other."""
    _noticed: set[str] = field(default_factory=set)

    @contextlib.contextmanager
    def session(self, seat: int) -> Iterator[Session]:
        with self.links.target() as target:
            session = Session(target, self.key, owns=self.host.owns, waiting=self.links.check)
            session.epoch = self.epoch
            session.sit(seat)
            session.confirm()
            yield session

    def notice(self, reason: str, message: str, *, warning: bool = False) -> None:
        """Said once an attempt."""
        if len(self._noticed) > _REMEMBERED_NOTICES:
            self._noticed.clear()
        if message not in self._noticed:
            self._noticed.add(message)
            self.host.notice(Notice(reason=reason, message=message, warning=warning))

    def select(self, listed: Sequence[TableName]) -> dict[TableName, TableName]:
        routes = selected(listed, self.router)
        for name in listed:
            if name not in routes and self.router.route(name):
                self.notice_helper(name)
        return routes

    def notice_helper(self, name: TableName) -> None:
        self.notice(
            "OnlineSchemaChange",
            f"{name} is named like a helper table of gh-ost or pt-online-schema-change, so its "
            "rows are not copied. If it is a table in its own right, rename it.",
        )
