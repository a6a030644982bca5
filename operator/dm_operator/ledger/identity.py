"""Whether a source is one that a subtask's checkpoints can resume on."""

import contextlib
from collections.abc import Iterable, Iterator

from dm_operator.api.changes import start_refused
from dm_operator.api.task import StartFrom
from dm_operator.ledger.records import SubtaskRecord
from dm_operator.mysql.position import FIRST_EVENT, GtidSet, Position
from dm_operator.problem import Problem

_RELOAD = "raise reload.serial to copy its tables anew"


def check_resumable(checkpoints: Iterable[Position], *, now: Position, same_server: bool) -> None:
    for checkpoint in checkpoints:
        if checkpoint.landmark and checkpoint.server == now.server:
            continue  # the stream finds out, by the landmark
        if checkpoint.gtids is not None and now.gtids is None:
            raise Problem(
                "SourceChanged",
                f"the checkpoint is a GTID set, but the source has gtid_mode off, so the GTIDs no "
                f"longer say what the target lacks. To go on, {_RELOAD}.",
            )
        if not same_server and not checkpoint.gtids:
            raise Problem(
                "SourceChanged",
                f"the checkpoint {checkpoint} belongs to another server, and only GTIDs carry "
                f"over. Point the DMSource back at that server, or {_RELOAD}.",
            )
        if not now.covers(checkpoint):
            raise Problem(
                "SourceChanged",
                f"the target has changes up to {checkpoint}, but the source is only at {now}. If "
                f"it is a replica, let it catch up; if it is another server or was reset, "
                f"{_RELOAD}.",
            )


def check_start(source: str, started: SubtaskRecord | None, start_from: StartFrom | None) -> None:
    if started and started.selection and start_from not in (None, started.start_from):
        raise start_refused(source)


@contextlib.contextmanager
def blaming_start(start: Position) -> Iterator[None]:
    """Before the first checkpoint, a position that the source lacks is the spec's fault."""
    try:
        yield
    except Problem as problem:
        if problem.reason not in ("BinlogPurged", "SourceChanged"):
            raise
        raise Problem(
            "StartUnavailable",
            f"the source's binlog does not reach from startFrom, {start}, to now. Give a position "
            "that SHOW BINARY LOGS still covers (a GTID set needs gtid_mode=ON), or use mode All.",
        ) from None


def start_position(start_from: StartFrom, now: Position) -> Position:
    if start_from.gtid_set is not None:
        given = GtidSet.parse(start_from.gtid_set)
        return Position("", 0, given.with_earlier(now.gtids or GtidSet()))
    return Position(start_from.binlog_file or "", start_from.binlog_position or FIRST_EVENT, None)
