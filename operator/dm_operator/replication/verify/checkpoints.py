"""Where the target stands, by its ledger, and what the sources have written since."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

from dm_operator.api.config import TaskConfig
from dm_operator.api.task import Mode
from dm_operator.ledger.records import MAIN, Phase, TableRecord
from dm_operator.ledger.tables import CHECKPOINTS, SOURCE_TABLES, task_tables
from dm_operator.mysql.binlog.decoder import Change, RowDecoder
from dm_operator.mysql.binlog.events import Rows, TableMap
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.names import Shard
from dm_operator.mysql.position import Position
from dm_operator.problem import Problem
from dm_operator.replication.stream.scan import scan
from dm_operator.replication.verify.comparison import Side
from dm_operator.replication.verify.servers import Servers

_POLL_SECONDS = 0.1


class Checkpoints:
    """`waiting` is told what a wait is for, and "" when it is over."""

    def __init__(
        self, servers: Servers, config: TaskConfig, waiting: Callable[[str], None]
    ) -> None:
        self._servers = servers
        self._config = config
        self._waiting = waiting
        self.following = config.mode is not Mode.FULL

    def tables(self) -> dict[Shard, TableRecord]:
        config = self._config
        found = task_tables(self._servers[None], config.namespace, config.name)
        return {
            Shard(source, name): record
            for source in config.source_names
            for name, record in found.get(source, {}).items()
        }

    def record(self, shard: Shard) -> TableRecord | None:
        return SOURCE_TABLES.get(self._servers[None], (*self._key(shard.source), *shard.table))

    def now(self, sources: Collection[str]) -> dict[str, Position]:
        """Where the sources are. Empty for a task that does not follow them."""
        return {s: current_position(self._servers[s]) for s in sources if self.following}

    def catch_up(self, sources: Collection[str]) -> None:
        """Wait until these sources' tables are copied, and have all that they have committed."""
        goals = self.now(sources)
        while behind := [source for source in sources if not self._has(source, goals.get(source))]:
            self._waiting(f"waiting for {', '.join(behind[:10])} to catch up")
            time.sleep(_POLL_SECONDS)
            sources = behind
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
                    if rows.table not in decoders:
                        decoders[rows.table] = RowDecoder(rows.table, side.schema)
                    yield side, decoders[rows.table].decode(rows)

    def _has(self, source: str, goal: Position | None) -> bool:
        target, key = self._servers[None], self._key(source)
        lanes = CHECKPOINTS.under(target, key)
        if (MAIN,) not in lanes or not all(
            lane.position and (goal is None or lane.position.covers(goal))
            for lane in lanes.values()
        ):
            return False
        records = SOURCE_TABLES.under(target, key).values()
        return not any(record.phase in (Phase.WAITING, Phase.COPYING) for record in records)

    def _key(self, source: str) -> tuple[str, str, str]:
        return self._config.namespace, self._config.name, source
