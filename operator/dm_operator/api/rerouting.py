"""Which tables an edit of the rules starts, stops or moves, told without a list of tables.

Every table whose route changes lies in one of the changes. A change may hold no table that exists.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dm_operator.api.patterns import Area, NamePattern
from dm_operator.api.routing import SYSTEM_SCHEMAS, Choice
from dm_operator.api.rules import Destination

_ANY = (NamePattern("*"),)
_OTHERWISE = Choice(Area(_ANY, _ANY), None)


@dataclass(frozen=True, kw_only=True)
class RouteChange:
    """The tables in `area` but in none of `unless`. A destination of None means not copied."""

    area: Area
    unless: tuple[Area, ...]
    was: Destination | None
    now: Destination | None


def route_changes(old: Sequence[Choice], new: Sequence[Choice]) -> list[RouteChange]:
    """`old` and `new` are one source's `Router.choices`."""
    before, after = (list(dict.fromkeys([*choices, _OTHERWISE])) for choices in (old, new))
    found = []
    for i, j in _rivals(before, after):
        area = before[i].area.meet(after[j].area)
        if area is None or (_named(area.schema) or "").lower() in SYSTEM_SCHEMAS:
            continue
        was, now = _resolved(before[i].to, area), _resolved(after[j].to, area)
        if was == now:
            continue
        earlier = area.near(choice.area for choice in (*before[:i], *after[:j]))
        if not any(other.covers(area) for other in earlier):
            unless = tuple(other for other in dict.fromkeys(earlier) if other.meet(area))
            found.append(RouteChange(area=area, unless=unless, was=was, now=now))
    return found


def _rivals(before: list[Choice], after: list[Choice]) -> Iterator[tuple[int, int]]:
    """Pairs of which one could decide a table before the edit, and the other after it."""
    was_at = {choice: i for i, choice in enumerate(before)}
    now_at = {choice: j for j, choice in enumerate(after)}
    moved_to = [now_at.get(choice, len(after)) for choice in before]
    for j, choice in enumerate(after):
        for i in range(was_at.get(choice, len(before))):
            if moved_to[i] > j:
                yield i, j


def _resolved(to: Destination | None, area: Area) -> Destination | None:
    """So that keeping a name and spelling it out are the same."""
    return to and to.model_copy(
        update={
            "schema_": to.schema_ or _named(area.schema),
            "table": to.table or _named(area.table),
        }
    )


def _named(patterns: tuple[NamePattern, ...]) -> str | None:
    return next((p.text for p in patterns if p.literal and not p.ignore_case), None)
