"""Where the target stands, by its ledger, and what the sources have written since."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial

from dm_operator.api.config import TaskConfig
from dm_operator.ledger.records import MAIN, Phase, TableRecord, Tables
from dm_operator.ledger.tables import CHECKPOINTS, SOURCE_TABLES, task_tables
from dm_operator.mysql.binlog.decoder import Change, RowDecoder
from dm_operator.mysql.binlog.events import Rows, TableMap
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.names import Shard, TableName
from dm_operator.mysql.position import Position
from dm_operator.problem import Problem
from dm_operator.replication.connections import another_server
from dm_operator.replication.stream.scan import scan
from dm_operator.replication.stream.window import is_visible
from dm_operator.replication.tables.mapping import TableMapping
from dm_operator.replication.verify.comparison import Side
from dm_operator.replication.verify.servers import Servers

_POLL_SECONDS = 0.05


class Checkpoints:
    """`waiting` is told what a wait is for, and "" when it is over. It may raise to give up.

    Only the `following` sources have checkpoints that move.
    """

    def __init__(
        self,
        servers: Servers,
        config: TaskConfig,
        following: Collection[str],
        waiting: Callable[[str], None],
    ) -> None:
        self._servers = servers
        self._config = config
        self._waiting = waiting
        self.following = following

    def tables(self) -> dict[str, Tables]:
        """By source."""
        config = self._config
        found = task_tables(self._servers[None], config.namespace, config.name)
        return {source: found.get(source, {}) for source in config.source_names}

    def feeding(self, target: TableName) -> set[Shard]:
        return {
            Shard(source, name)
            for source, records in self.tables().items()
            for name, record in records.items()
            if record.tracked and record.target == target
        }

    def record(self, shard: Shard) -> TableRecord | None:
        return SOURCE_TABLES.get(self._servers[None], (*self._key(shard.source), *shard.table))

    def now(self, sources: Iterable[str]) -> dict[str, Position]:
        """Where those of them are that the task follows."""
        return {s: current_position(self._servers[s]) for s in {*sources} if s in self.following}

    def catch_up(self, shards: Collection[Shard] | None = None) -> None:
        """Wait until these tables, or all, are copied and have what their sources have now."""
        names: dict[str, list[TableName]] = {}
        for source, name in shards or ():
            names.setdefault(source, []).append(name)
        sources = self._config.source_names if shards is None else tuple(names)
        goals = self.now(sources)
        while sources := tuple(s for s in sources if not self._has(s, names.get(s), goals.get(s))):
            self._waiting(f"waiting for {', '.join(sources[:10])} to catch up")
            time.sleep(_POLL_SECONDS)
        self._waiting("")

    def of(self, side: Side) -> Position:
        """Where a shard stands. Read it in the same snapshot as the rows that it describes."""
        assert side.source
        record = self.record(Shard(side.source, side.table))
        if record and record.phase is Phase.LIVE:
            lane = CHECKPOINTS.get(self._servers[None], (*self._key(side.source), record.lane))
            if lane and lane.position:
                return lane.position
        raise Problem("TableChanged", f"{side} is being copied anew, or is gone.")

    def wait_until_visible(self, stands: Mapping[Side, Position]) -> None:
        """A transaction can reach the target before the source's own readers see it."""
        for source, position in {(side.source, at) for side, at in stands.items()}:
            while not is_visible(
                position, self._servers[source], partial(self._servers.connect, source)
            ):
                self._waiting(f"waiting for {source} to finish committing")
                time.sleep(_POLL_SECONDS)
        self._waiting("")

    def changes(
        self, shards: Mapping[Side, Position], end: Position
    ) -> Iterator[tuple[Side, list[Change]]]:
        """The row changes to one source's shards, from where each stands up to `end`, in order."""
        for start in set(shards.values()):
            sides = {side.table: side for side, at in shards.items() if at == start}
            decoders: dict[TableMap, RowDecoder] = {}
            connect = partial(self._servers.connect, next(iter(shards)).source)
            for rows, _ in scan(connect, start, end):
                if isinstance(rows, Rows) and (side := sides.get(rows.table.name)):
                    assert side.mapping
                    if rows.table not in decoders:
                        decoders[rows.table] = RowDecoder(rows.table, side.mapping.source_schema)
                    yield side, self._shaped(side, side.mapping, decoders[rows.table].decode(rows))

    def _shaped(self, side: Side, mapping: TableMapping, changes: list[Change]) -> list[Change]:
        if mapping.row_filter:
            changes = mapping.row_filter.filtered(self._servers[side.source], changes)
        if mapping.shape is None:
            return changes
        return [
            (old and mapping.project(old), new and mapping.project(new)) for old, new in changes
        ]

    def _has(self, source: str, names: list[TableName] | None, goal: Position | None) -> bool:
        target, key = self._servers[None], self._key(source)
        if names is None:
            records = list(SOURCE_TABLES.under(target, key).values())
        else:
            records = [record for name in names if (record := self.record(Shard(source, name)))]
        if any(record.phase in (Phase.WAITING, Phase.COPYING) for record in records):
            return False
        lanes = CHECKPOINTS.under(target, key)
        for number in {record.lane or MAIN for record in records} or {MAIN}:
            lane = lanes.get((number,))
            at = lane.position if lane else None
            if at is None or (goal and not at.covers(goal)):
                return False
            if goal and at.server not in ("", goal.server) and not goal.covers(at):
                raise another_server(self._servers[source])
        return True

    def _key(self, source: str) -> tuple[str, str, str]:
        return self._config.namespace, self._config.name, source
