"""A move's legs: one for each source, from the server that the writes leave to where they go."""

from dataclasses import dataclass
from functools import cached_property

from dm_operator.api.config import SourceConfig, TaskConfig
from dm_operator.api.cutover import reverse_name
from dm_operator.api.cutover_record import TARGET, CutoverRecord
from dm_operator.api.routing import Router
from dm_operator.api.task import Mode, StartFrom
from dm_operator.cutover.servers import label
from dm_operator.ledger import health
from dm_operator.ledger.records import MAIN, Phase, SubtaskKey, Tables
from dm_operator.ledger.tables import CHECKPOINTS, SOURCE_TABLES
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Position

_KEY = "(namespace, name, source) = %s"


@dataclass(frozen=True, kw_only=True)
class Leg:
    source: str
    back: bool
    config: TaskConfig
    """Of the task, or of the reverse stream, that runs along it."""

    @property
    def leaving(self) -> str:
        return TARGET if self.back else self.source

    @property
    def arriving(self) -> str:
        return self.source if self.back else TARGET

    @cached_property
    def router(self) -> Router:
        return Router(self.config, self.source)

    @property
    def key(self) -> SubtaskKey:
        return SubtaskKey(self.config.namespace, self.config.name, self.source)

    def tables(self, arriving: Connection) -> Tables:
        """As its stream's ledger has them."""
        return {TableName(*n): r for n, r in SOURCE_TABLES.under(arriving, self.key).items()}

    def tracked(self, arriving: Connection) -> set[TableName]:
        """The names alone, which is quick enough for a freeze."""
        rows = arriving.rows(
            f"SELECT schema_name, table_name FROM {SOURCE_TABLES.sql(arriving)} "
            f"WHERE {_KEY} AND {_field('phase')} IN %s",
            [tuple(self.key), (Phase.COPYING.value, Phase.LIVE.value)],
        )
        return {TableName(*row) for row in rows}


def forward_legs(config: TaskConfig) -> list[Leg]:
    return [Leg(source=name, back=False, config=config) for name in config.source_names]


def backward_legs(task: tuple[str, str], record: CutoverRecord) -> list[Leg]:
    sources = record.reverse.rules if record.reverse else ()
    return [Leg(source=s, back=True, config=reverse_config(task, record, s)) for s in sources]


def reverse_config(
    task: tuple[str, str], record: CutoverRecord, source: str, uid: str = ""
) -> TaskConfig:
    """Its one source is the target, under the name of the DMSource that it writes to."""
    assert record.reverse
    rules, start = record.reverse.rules[source], Position.from_json(record.reverse.start)
    server = record.servers[TARGET].as_admin()
    return TaskConfig(
        namespace=task[0],
        name=reverse_name(task[1]),
        uid=uid,
        generation=record.switches,
        mode=Mode.INCREMENTAL,
        sources=(SourceConfig(name=source, server=server, start_from=start_from(start)),),
        target=record.servers[source].as_admin(),
        tables=rules.tables,
        exclude=rules.exclude,
        checkpoint_schema=record.checkpoint_schema,
    )


def start_from(position: Position) -> StartFrom:
    if position.gtids is not None:
        return StartFrom(gtid_set=str(position.gtids))
    return StartFrom(binlog_file=position.file, binlog_position=position.offset)


def lacking(leg: Leg, arriving: Connection, goal: Position) -> str | None:
    """Why the arriving side is not known to have all that the leaving one had at `goal`."""
    lanes = CHECKPOINTS.under(arriving, leg.key)
    at = lanes[MAIN,].position if (MAIN,) in lanes else None
    if len(lanes) > 1:
        return f"some tables of {label(leg.leaving)} are being copied, or wait for other shards"
    if at is None or not at.covers(goal):
        return f"it lacks the last changes of {label(leg.leaving)}. See the stream's status"
    if troubled := health.read(arriving, leg.key[:2], only_troubled=True):
        return f"{min(troubled)} is suspect, or differs"
    unfinished = arriving.value(
        f"SELECT CONCAT(schema_name, '.', table_name) FROM {SOURCE_TABLES.sql(arriving)} "
        f"WHERE {_KEY} AND ({_field('phase')} IN %s OR {_field('confirmed')} = 'false') LIMIT 1",
        [tuple(leg.key), (Phase.WAITING.value, Phase.COPYING.value)],
    )
    return f"{unfinished} is being copied, or has only just been altered" if unfinished else None


def _field(name: str) -> str:
    return f"JSON_UNQUOTE(JSON_EXTRACT(record, '$.{name}'))"
