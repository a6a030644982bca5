"""Places in a source's history: GTID sets, and positions between transactions."""

import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self
from uuid import UUID

from dm_operator.problem import Problem

FORMAT = 1
FIRST_EVENT = 4
"""The offset in every binlog file."""
_LAST_NUMBER = 2**63 - 2
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_TAG = re.compile(r"[a-z_][a-z0-9_]{0,31}")
_BY_DOMAIN = re.compile(r"([0-9]{1,10})-([0-9]{1,10})-([0-9]{1,20})")
_INTERVAL = re.compile(r"([0-9]{1,19})(?:\s*-\s*([0-9]{1,19}))?")

Interval = tuple[int, int]


class Gtid(NamedTuple):
    """`origin` is the server's UUID, with ":tag" after it in a tagged GTID.

    In MariaDB it is "domain-server", and the numbers count a domain's transactions.
    """

    origin: str
    number: int

    def __str__(self) -> str:
        return f"{self.origin}{'-' if self.domain else ':'}{self.number}"

    @property
    def domain(self) -> str:
        return self.origin.partition("-")[0] * (self.origin.count("-") == 1)

    @property
    def server(self) -> str:
        """As `Connection.uuid` names it."""
        return self.origin.partition("-")[2] if self.domain else self.origin.partition(":")[0]


class GtidSet:
    """Immutable. Built from (origin, first, last) runs, in any order."""

    __slots__ = ("_intervals",)

    def __init__(self, runs: Iterable[tuple[str, int, int]] = ()) -> None:
        self._intervals: dict[str, list[Interval]] = {}
        for origin, first, last in sorted(runs):
            merged = self._intervals.setdefault(origin, [])
            if merged and first <= merged[-1][1] + 1:
                merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
            else:
                merged.append((first, last))

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls(run for part in text.lower().split(",") for run in _runs(part))
        except ValueError as error:
            raise Problem(
                "InvalidGTIDSet",
                f"{text!r} is not a GTID set: {error}. Give it as @@gtid_executed shows it, "
                "such as 3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5, or as MariaDB's "
                "@@gtid_binlog_pos does, such as 0-1-5.",
            ) from None

    def runs(self) -> Iterator[tuple[str, int, int]]:
        for origin, intervals in self._intervals.items():
            for first, last in intervals:
                yield origin, first, last

    def latest(self) -> dict[str, Gtid]:
        """The last of each of MariaDB's domains."""
        last = (Gtid(origin, intervals[-1][1]) for origin, intervals in self._intervals.items())
        return {gtid.domain: gtid for gtid in sorted(last, key=lambda g: g.number) if gtid.domain}

    def essential(self) -> "GtidSet":
        """What another server must show to have it all. MariaDB's replicas forget old servers."""
        latest = self.latest().values()
        return GtidSet((origin, 1, number) for origin, number in latest) if latest else self

    def with_earlier(self, known: "GtidSet") -> "GtidSet":
        """A position in MariaDB names only each domain's last server, and implies the others."""
        latest, lasts = self.latest(), (Gtid(origin, last) for origin, _, last in known.runs())
        return self | GtidSet(
            (gtid.origin, 1, min(gtid.number, latest[gtid.domain].number))
            for gtid in lasts
            if gtid.domain in latest and gtid.origin not in self._intervals
        )

    def encode(self) -> bytes:
        """As COM_BINLOG_DUMP_GTID wants it. Servers before 8.3 know only the untagged form."""
        count = len(self._intervals)
        tagged = any(":" in origin for origin in self._intervals)
        parts = [struct.pack("<Q", 1 << 56 | count << 8 | 1 if tagged else count)]
        for origin, intervals in self._intervals.items():
            uuid, _, tag = origin.partition(":")
            parts.append(UUID(uuid).bytes)
            if tagged:
                parts.append(bytes([len(tag) << 1]) + tag.encode())
            parts.append(struct.pack("<Q", len(intervals)))
            parts += [struct.pack("<QQ", first, last + 1) for first, last in intervals]
        return b"".join(parts)

    def __contains__(self, gtid: Gtid) -> bool:
        intervals = self._intervals.get(gtid.origin, ())
        return any(first <= gtid.number <= last for first, last in intervals)

    def __or__(self, other: "GtidSet") -> "GtidSet":
        return GtidSet([*self.runs(), *other.runs()])

    def __sub__(self, other: "GtidSet") -> "GtidSet":
        return GtidSet(
            (origin, *rest)
            for origin, first, last in self.runs()
            for rest in _without(first, last, other._intervals.get(origin, ()))
        )

    def __le__(self, other: "GtidSet") -> bool:
        return not self - other

    def __ge__(self, other: "GtidSet") -> bool:
        return not other - self

    def __bool__(self) -> bool:
        return bool(self._intervals)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GtidSet) and self._intervals == other._intervals

    def __hash__(self) -> int:
        return hash(tuple(self.runs()))

    def __str__(self) -> str:
        if self.latest():
            return ",".join(str(Gtid(o, spans[-1][1])) for o, spans in self._intervals.items())
        servers: dict[str, list[str]] = {}
        for origin, intervals in self._intervals.items():
            uuid, *tag = origin.split(":")
            spans = [str(a) if a == b else f"{a}-{b}" for a, b in intervals]
            servers.setdefault(uuid, [uuid]).extend(tag + spans)
        return ",".join(":".join(parts) for parts in servers.values())

    def __repr__(self) -> str:
        return f"GtidSet.parse({str(self)!r})"


def _runs(text: str) -> Iterator[tuple[str, int, int]]:
    uuid, *parts = (part.strip() for part in text.split(":"))
    if not uuid and not parts:
        return
    if not parts and (found := _BY_DOMAIN.fullmatch(uuid)) and int(found[3]):
        yield f"{int(found[1])}-{int(found[2])}", 1, int(found[3])
        return
    if not _UUID.fullmatch(uuid):
        raise ValueError(f"{uuid!r} is not a UUID")
    if not parts or _TAG.fullmatch(parts[-1]):
        raise ValueError(f"{text.strip()!r} ends without transaction numbers")
    origin = uuid
    for part in parts:
        if _TAG.fullmatch(part):
            origin = f"{uuid}:{part}"
            continue
        match = _INTERVAL.fullmatch(part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= _LAST_NUMBER:
            raise ValueError(f"{part!r} is not a range of transaction numbers")
        yield origin, first, last


def _without(first: int, last: int, holes: Iterable[Interval]) -> Iterator[Interval]:
    for start, end in holes:
        if start > last:
            break
        if start > first:
            yield first, start - 1
        first = max(first, end + 1)
    if first <= last:
        yield first, last


class Landmark(NamedTuple):
    """What tells a binlog file from another of its name, which a reset or a restore leaves."""

    created: int
    offset: int = 0
    """Where the file's last transaction before a position begins; 0 if none is known."""
    committed: float = 0
    anonymous: bool = False


@dataclass(frozen=True)
class Position:
    """A place between transactions. `gtids` is None unless the source has gtid_mode=ON."""

    file: str
    offset: int
    gtids: GtidSet | None = None
    server: str = ""
    """The UUID of the server whose binlog `file` and `offset` are known to refer to."""
    landmark: Landmark | None = field(default=None, compare=False)
    """Only a position that was read from the binlog has one, and its offset is exact."""

    def covers(self, other: "Position") -> bool:
        """Whether everything before `other` is also before this."""
        if self.gtids is None or other.gtids is None:
            return self._order >= other._order
        if self.server and self.server == other.server and other.gtids.latest():
            return self._order >= other._order  # MariaDB does not insist that its numbers rise
        # Offsets also count the transactions that have no GTID.
        behind = self.server and self.server == other.server and self._order < other._order
        return not behind and self.gtids >= other.gtids.essential()

    def reaches(self, other: "Position") -> bool:
        """Whether it is at or past `other` in the same server's binlog, whatever their GTIDs."""
        return self.server == other.server and self._order >= other._order

    @property
    def _order(self) -> tuple[int, int]:
        # The number outgrows its six digits, so names do not sort.
        number = self.file.rpartition(".")[2]
        return int(number) if number.isdecimal() else 0, self.offset

    def to_json(self) -> dict[str, Any]:
        gtids = None if self.gtids is None else str(self.gtids)
        where = {"file": self.file, "offset": self.offset, "gtids": gtids}
        return {"version": FORMAT, **where, "server": self.server, "landmark": self.landmark}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        if data["version"] > FORMAT:
            raise Problem(
                "NewerFormat",
                f"a stored position has format {data['version']}, and this release reads up to "
                f"{FORMAT}. Run the release of dm-operator that wrote it, or a later one.",
            )
        gtids = None if data["gtids"] is None else GtidSet.parse(data["gtids"])
        landmark = Landmark(*data["landmark"]) if data.get("landmark") else None
        return cls(data["file"], data["offset"], gtids, data.get("server", ""), landmark)

    def __str__(self) -> str:
        if not self.file:
            return f"GTID set {self.gtids or '(empty)'}"
        return f"{self.file}:{self.offset}" + (f" ({self.gtids})" if self.gtids else "")
