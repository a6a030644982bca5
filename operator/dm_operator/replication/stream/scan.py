"""Reading a stretch of the binlog without applying it."""

from collections.abc import Iterator

from dm_operator.mysql.binlog.events import Event
from dm_operator.mysql.binlog.stream import BinlogStream
from dm_operator.mysql.position import Position
from dm_operator.replication.connections import Links


def scan(links: Links, start: Position, end: Position) -> Iterator[tuple[Event, Position]]:
    """Each event, with the position after the last whole transaction."""
    if start.covers(end):
        return
    with links.source() as source:
        stream = BinlogStream(source, start)
        position = start
        while not position.covers(end):
            links.check()
            event = stream.read(0.1)
            position = stream.position
            if event is not None:
                yield event, position
