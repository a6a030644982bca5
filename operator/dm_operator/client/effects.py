"""What a new config does to a task, by the operator's own rules. No I/O."""

from collections.abc import Collection, Iterator
from enum import StrEnum

from dm_operator.api.changes import differences, refusal
from dm_operator.api.config import TaskConfig
from dm_operator.api.model import Model
from dm_operator.api.patterns import Area, NamePattern
from dm_operator.api.rerouting import RouteChange, route_changes
from dm_operator.api.routing import Choice, Router
from dm_operator.api.rules import Destination
from dm_operator.api.task import Mode
from dm_operator.precheck.scope import changed_sources, needs_target, serial
from dm_operator.problem import Problem


class Action(StrEnum):
    COPY = "Copy"  # by a new task or source
    START = "Start"  # from the binlog, with no copy
    BACKFILL = "Backfill"
    MOVE = "Move"  # the old target stops, and the new one is backfilled, if the engine can
    STOP = "Stop"
    RELOAD = "Reload"


class TableChange(Model):
    """`tables` are source tables, except in spec.reload. A * in a target keeps the source's
    name."""

    step: Action
    tables: str
    unless: tuple[str, ...] = ()
    was: str | None = None
    now: str | None = None
    sources: tuple[str, ...] = ()


class Effects(Model):
    changes: tuple[str, ...] = ()
    """What the workers would see change. If there is anything, every source pauses."""
    tables: tuple[TableChange, ...] = ()
    prechecks: tuple[str, ...] = ()
    """The servers that the operator checks first. They may still refuse the edit."""


def effects(
    old: TaskConfig | None, new: TaskConfig, *, backfills: bool, unproven: Collection[str] = ()
) -> Effects:
    """Raises `Problem` for an edit that the operator refuses without asking any server."""
    if old and old.digest() == new.digest():
        return Effects()
    if old and (problem := refusal(old, new, unproven=unproven)):
        raise problem
    checked = ["the target", *(f"source {name}" for name in changed_sources(new, old))]
    return Effects(
        changes=tuple(differences(old, new)) if old else (),
        tables=(*_rerouted(old, new, backfills), *_reloaded(old, new)),
        prechecks=tuple(checked) if needs_target(new, old) else (),
    )


def _rerouted(old: TaskConfig | None, new: TaskConfig, backfills: bool) -> Iterator[TableChange]:
    try:
        before, after = _choices(old), _choices(new)
    except Problem:  # the stored rules are ones that this release refuses
        return
    first = Action.START if new.mode is Mode.INCREMENTAL else Action.COPY
    later = Action.BACKFILL if backfills else Action.START
    alike: dict[tuple[Action, tuple[Choice, ...], tuple[Choice, ...]], list[str]] = {}
    for name in after | before:
        start = later if name in before else first
        alike.setdefault((start, before.get(name, ()), after.get(name, ())), []).append(name)
    sources: dict[TableChange, list[str]] = {}
    for (start, was, now), names in alike.items():
        for route in route_changes(was, now):
            sources.setdefault(_change(route, start), []).extend(names)
    for change, names in sources.items():
        yield change.model_copy(update={"sources": tuple(dict.fromkeys(names))})


def _choices(config: TaskConfig | None) -> dict[str, tuple[Choice, ...]]:
    return {name: Router(config, name).choices for name in config.source_names} if config else {}


def _change(route: RouteChange, start: Action) -> TableChange:
    if _destination(route.was) == _destination(route.now):  # only its where or its columns differ
        unless = tuple(map(_area, route.unless))
        now = _destination(route.now)
        return TableChange(step=Action.RELOAD, tables=_area(route.area), unless=unless, now=now)
    return TableChange(
        step=start if not route.was else Action.MOVE if route.now else Action.STOP,
        tables=_area(route.area),
        unless=tuple(map(_area, route.unless)),
        was=_destination(route.was),
        now=_destination(route.now),
    )


def _reloaded(old: TaskConfig | None, new: TaskConfig) -> Iterator[TableChange]:
    if old and new.reload and serial(new) > serial(old):
        named = [f"{table.schema_}.{table.table}" for table in new.reload.tables]
        named += [f"the rows of {s.schema_}.{s.table or '*'}" for s in new.reload.shards]
        for tables in named or ["every target table of the task"]:
            yield TableChange(step=Action.RELOAD, tables=tables)


def _area(area: Area) -> str:
    blind = any(p.ignore_case and p.text != "*" for p in (*area.schema, *area.table))
    return f"{_part(area.schema)}.{_part(area.table)}{' (any case)' * blind}"


def _part(patterns: tuple[NamePattern, ...]) -> str:
    text = " and ".join(pattern.text for pattern in patterns)
    return f"({text})" if len(patterns) > 1 or text.startswith("~") or "." in text else text


def _destination(to: Destination | None) -> str | None:
    return f"{to.schema_ or '*'}.{to.table or '*'}" if to else None
