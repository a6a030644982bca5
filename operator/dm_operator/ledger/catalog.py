"""One subtask's part of the ledger, in memory. It changes only by a fenced commit."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from dm_operator.ledger import health
from dm_operator.ledger.records import (
    MAIN,
    Doubt,
    Health,
    Lane,
    Phase,
    SubtaskKey,
    SubtaskRecord,
    TableRecord,
    Tables,
    edited,
)
from dm_operator.ledger.session import DEADLOCK, Session
from dm_operator.ledger.tables import CHECKPOINTS, SOURCE_TABLES, SUBTASKS
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem

REVISIT_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class Edit:
    """What one commit changes. None deletes; `missing_rows` adds."""

    tables: Mapping[TableName, TableRecord | None] = field(default_factory=dict)
    lanes: Mapping[int, Lane | None] = field(default_factory=dict)
    subtask: Mapping[str, object] = field(default_factory=dict)
    missing_rows: int = 0
    doubts: Mapping[TableName, Doubt] = field(default_factory=dict)
    """By target table."""


class Catalog:
    """Commits replace `tables` and `lanes` whole, so any thread may read them without a lock."""

    def __init__(self, target: Connection, key: SubtaskKey) -> None:
        self._key = key
        self._revisited = time.monotonic()
        self.troubles: Mapping[TableName, Health] = health.read(target, key[:2], only_troubled=True)
        """The whole task's suspect and diverged tables: ours at once, others' within a second."""
        self.troubled = threading.Event()
        """Is set whenever there are found to be some."""
        self.rebinds = 0
        """Rises when someone else has changed a target table."""
        self.lock = threading.RLock()
        self.subtask = SUBTASKS.get(target, key) or SubtaskRecord()
        self.lanes: Mapping[int, Lane] = {
            lane: record for (lane,), record in CHECKPOINTS.under(target, key).items()
        }
        self.tables: Tables = {
            TableName(*name): record for name, record in SOURCE_TABLES.under(target, key).items()
        }
        self.shape = 0
        """Rises when a table changes its lane or phase, or a lane comes or goes.

        Not when a shard is parked, which gives nobody work to look for.
        """
        self._last_lane = max(self.lanes, default=MAIN)
        self._lost_commit: SqlError | None = None

    def new_lane(self) -> int:
        with self.lock:
            self._last_lane += 1
            return self._last_lane

    def of_lane(self, lane: int | None, *phases: Phase) -> dict[TableName, TableRecord]:
        return {
            name: record
            for name, record in self.tables.items()
            if record.lane == lane and (record.phase in phases or not phases)
        }

    def commit(self, session: Session, edit: Edit) -> None:
        """Commit the edit together with whatever rows the session has written."""
        with self.lock:
            # What we remember may be out of date, and must not be written over what is stored.
            if self._lost_commit and edit != Edit(doubts=edit.doubts):
                raise self._lost_commit
            subtask = self.subtask
            session.begin()
            if edit.subtask or edit.missing_rows:
                missing = subtask.missing_rows + edit.missing_rows
                subtask = subtask.but(**{"missing_rows": missing, **edit.subtask})
                SUBTASKS.write(session.target, {self._key: subtask})
            key = self._key
            SOURCE_TABLES.write(session.target, {key + n: r for n, r in edit.tables.items()})
            self._write_lanes(session.target, edit.lanes)
            doubted = health.raise_doubts(session.target, key[:2], edit.doubts)
            try:
                session.commit()
            except SqlError as error:
                if error.transient and error.code != DEADLOCK:
                    self._lost_commit = error
                raise
            # First, so that no other thread sees the new checkpoint without its doubts.
            self._note_troubles(edited(self.troubles, doubted))
            reshaped = self._reshapes(edit)
            self.subtask = subtask
            self.tables = edited(self.tables, edit.tables)
            self.lanes = edited(self.lanes, edit.lanes)
            self.shape += reshaped
            if self.revisit_due:
                self._read_troubles(session.target)

    @property
    def revisit_due(self) -> bool:
        return time.monotonic() - self._revisited > REVISIT_SECONDS

    def revisit(self, session: Session) -> None:
        """With nothing to commit, a lost subtask or a restored target would go unnoticed."""
        with self.lock:
            session.check_epoch()
            self._compare(CHECKPOINTS.get(session.target, (*self._key, MAIN)), self.lanes.get(MAIN))
            self._read_troubles(session.target)

    def audit(self, target: Connection) -> None:
        """Raise unless the target still has a record of each table."""
        with self.lock:
            self._compare(SOURCE_TABLES.count(target, self._key), len(self.tables))

    def expire(self) -> None:
        """Have the next commit or idle moment read the troubles again."""
        self._revisited = 0

    def _read_troubles(self, target: Connection) -> None:
        self._revisited = time.monotonic()
        self._note_troubles(health.read(target, self._key[:2], only_troubled=True))

    def _note_troubles(self, troubles: Mapping[TableName, Health]) -> None:
        self.troubles = troubles
        if troubles:
            self.troubled.set()

    def _write_lanes(self, target: Connection, lanes: Mapping[int, Lane | None]) -> None:
        for number, lane in lanes.items():
            key, old = (*self._key, number), self.lanes.get(number)
            if old and lane:
                self._compare(CHECKPOINTS.swap(target, key, old, lane), True)
            else:
                CHECKPOINTS.write(target, {key: lane})

    def _compare(self, stored: object, remembered: object) -> None:
        if stored != remembered:
            raise Problem(
                "CheckpointChanged",
                "the task's records on the target were restored, edited or deleted while it ran. "
                "It starts again from what the target holds now.",
                transient=True,
            )

    def _reshapes(self, edit: Edit) -> bool:
        if edit.lanes and all(lane and lane.waits for lane in edit.lanes.values()):
            return False
        return any((lane in self.lanes) != bool(new) for lane, new in edit.lanes.items()) or any(
            _place(self.tables.get(name)) != _place(new) for name, new in edit.tables.items()
        )


def _place(record: TableRecord | None) -> tuple[int | None, Phase] | None:
    return None if record is None else (record.lane, record.phase)
