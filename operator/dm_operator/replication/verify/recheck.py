"""Telling a row that differs from one that is being written, without stopping either side.

Rows commit together with their checkpoint, so a snapshot of the target is the source as it was at
that checkpoint. The binlog since then shows whether a row has changed, and what it was before. A
row counts as different only if it has not: reading the source twice would not be enough, since a
row can come and go between the reads.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from dm_operator.api.status import Difference
from dm_operator.mysql.binlog.decoder import Change, Image
from dm_operator.mysql.position import Position
from dm_operator.mysql.values.literals import footprint
from dm_operator.replication.tables.row_filter import completed
from dm_operator.replication.verify.checkpoints import Checkpoints
from dm_operator.replication.verify.comparison import Comparison, Side
from dm_operator.replication.verify.reader import Identity, Reader, Rows, merged
from dm_operator.replication.verify.servers import Servers

ROUNDS = 5
HELD_BYTES = 24 << 20  # of changes from the binlog

# For each suspect that a shard has changed, its digests before that. None where that is unknown.
History = Mapping[Identity, Sequence[str] | None]


@dataclass(frozen=True, kw_only=True)
class Verdict:
    difference: Difference
    holders: tuple[Side, ...]
    certain: bool
    surplus: int
    """How many more such rows the target has than the sources."""


class Rechecker:
    def __init__(
        self, servers: Servers, checkpoints: Checkpoints, comparison: Comparison, reader: Reader
    ) -> None:
        self._servers = servers
        self._checkpoints = checkpoints
        self._comparison = comparison
        self._reader = reader
        self._sources = {side.source for side in comparison.shards if side.source}

    def recheck(self, suspects: Collection[Identity]) -> dict[Identity, Verdict]:
        """A verdict on each suspect that did not turn out equal."""
        verdicts: dict[Identity, Verdict] = {}
        for _ in range(ROUNDS):
            if suspects:
                found = self._round(suspects)
                verdicts = {key: v for key, v in verdicts.items() if v.certain} | found
                suspects = {key for key, verdict in found.items() if not verdict.certain}
        return verdicts

    def _round(self, suspects: Collection[Identity]) -> dict[Identity, Verdict]:
        comparison, checkpoints = self._comparison, self._checkpoints
        # The first read also covers what logs no rows: a cascade, a TRUNCATE, an XA COMMIT.
        first = self._read(comparison.shards, suspects)
        checkpoints.catch_up([side.shard for side in comparison.shards])
        with self._servers.target_snapshot():
            moving = (side for side in comparison.shards if side.source in checkpoints.following)
            stands = {side: checkpoints.of(side) for side in moving}
            target = self._reader.rows_of(comparison.target, suspects)
        checkpoints.wait_until_visible(stands)
        second = self._read(comparison.shards, suspects)
        before, after = merged(first), merged(second)
        unequal = {k for k in suspects if target.get(k) not in (before.get(k), after.get(k))}
        histories = self._histories(stands, unequal) if unequal else {}
        verdicts = {}
        for key in unequal:
            shards = [
                (side, rows.get(key, ()), histories.get(side, {}))
                for side, rows in zip(comparison.shards, second, strict=True)
            ]
            then = [history.get(key, now) for _, now, history in shards]
            theirs = list(target.get(key, ()))
            if None not in then and sorted(d for part in then for d in part or ()) == theirs:
                continue
            still = before.get(key) == after.get(key) and not any(key in h for *_, h in shards)
            verdicts[key] = Verdict(
                difference=_difference(len(after.get(key, ())), len(theirs)),
                holders=tuple(side for side, now, _ in shards if now),
                certain=still,
                surplus=len(theirs) - len(after.get(key, ())),
            )
        return verdicts

    def _read(self, sides: Sequence[Side], suspects: Collection[Identity]) -> list[Rows]:
        return self._servers.each(sides, lambda side: self._reader.rows_of(side, suspects))

    def _histories(
        self, stands: Mapping[Side, Position], suspects: Collection[Identity]
    ) -> dict[Side, History]:
        logged: dict[Side, list[Change]] = {}
        room = HELD_BYTES
        for source, end in self._checkpoints.now(self._sources).items():
            shards = {side: at for side, at in stands.items() if side.source == source}
            for side, changes in self._checkpoints.changes(shards, end):
                logged.setdefault(side, []).extend(changes)
                room -= footprint([image for change in changes for image in change if image])
                if room < 0:
                    return dict.fromkeys(stands, dict.fromkeys(suspects))
        return {side: self._history(side, changes, suspects) for side, changes in logged.items()}

    def _history(
        self, side: Side, changes: Sequence[Change], suspects: Collection[Identity]
    ) -> History:
        changes = [(old, completed(old, new)) for old, new in changes]
        identities = self._reader.identities(side, {i for change in changes for i in change if i})
        if identities is None:
            return dict.fromkeys(suspects)
        earliest: dict[Identity, Image | None] = {}
        for old, new in changes:
            if old:
                earliest.setdefault(identities[old], old)
            if new:
                earliest.setdefault(identities[new], None)
        earliest = {key: image for key, image in earliest.items() if key in suspects}
        if not self._comparison.key:  # one image does not tell how many such rows there were
            return dict.fromkeys(earliest)
        digests = self._reader.digests(side, filter(None, earliest.values()))
        return {
            key: [] if image is None else [digests[image]] if image in digests else None
            for key, image in earliest.items()
        }


def _difference(in_sources: int, in_target: int) -> Difference:
    if in_sources == in_target:
        return Difference.CHANGED
    return Difference.MISSING if in_sources > in_target else Difference.EXTRA
