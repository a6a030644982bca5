"""Reading a stretch of the binlog without applying it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from dm_operator.mysql.binlog.events import Event
from dm_operator.mysql.binlog.stream import BinlogStream
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.position import Position

Connect = Callable[[], AbstractContextManager[Connection]]


def scan(connect: Connect, start: Position, end: Position) -> Iterator[tuple[Event, Position]]:
    """Each event, with the position after the last whole transaction.

    To stop it from another thread, cut its connection.
    """
    if start.covers(end):
        return
    with connect() as source:
        stream = BinlogStream(source, start)
        position = start
        while not position.covers(end):
            event = stream.read(0.1)
            position = stream.position
            if event is not None:
                yield event, position
