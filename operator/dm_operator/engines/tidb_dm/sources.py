"""DM's sources: registered from DMSources, shared by a namespace's tasks, removed when unused.

A note on the Lease says that a source is ours, and marks the login that its worker has.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from dm_operator.api.config import SourceConfig
from dm_operator.engines.tidb_dm.client import (
    NO_GTID,
    SOURCE_IN_USE,
    SOURCE_RUNNING,
    DmRefused,
    DmSource,
)
from dm_operator.engines.tidb_dm.layout import Json, login
from dm_operator.engines.tidb_dm.link import TaskLink, mark
from dm_operator.mysql.connection import Endpoint
from dm_operator.problem import Problem

_CHANGING = ""  # in place of a mark, until the worker has the new login
_WILLING_SECONDS = 30.0  # longer than a waiting check takes to run again


class Need(Enum):
    NOTHING = auto()
    REGISTER = auto()
    UPDATE = auto()


@dataclass(frozen=True, kw_only=True)
class SourceDiff:
    """How DM's source compares with a DMSource."""

    label: str
    name: str
    need: Need
    found: DmSource | None
    endpoint: Endpoint | None = None  # None for a borrowed source, whose login is not ours

    @property
    def mark(self) -> str:
        return mark(self.endpoint, self.name) if self.endpoint else ""


async def inspect(link: TaskLink, source: SourceConfig) -> SourceDiff:
    """Raises `Problem` if the name is taken by a source that is not ours to use."""
    name, server = link.source(source.name), source.server
    found = await link.client.source(name)
    same = found is not None and found.login == (server.host, server.port, server.user)
    if found and not found.gtid and source.start_from and source.start_from.gtid_set is not None:
        raise Problem(
            "UnsupportedByEngine",
            f"DM reads source {source.name} without GTIDs, so it can't start from a gtidSet. "
            "Give binlogFile and binlogPosition in its startFrom.",
        )
    if link.borrows(source.name):
        if not same:
            raise Problem(
                "SourceNotOurs",
                f"DM has no source {name} with the host, port and user of DMSource {source.name}, "
                "and a borrowed source is never changed. Make the two agree.",
            )
        return SourceDiff(label=source.name, name=name, need=Need.NOTHING, found=found)
    endpoint, noted = await link.endpoint(server), link.noted("source", name)
    if found and noted is None:
        # The note is lost with the Lease, but the record knows the source too.
        if name not in link.record.registered and not (link.resource.options.adopt and same):
            raise Problem(
                "SourceNotOurs",
                f"DM already has a source {name}, which this operator did not register. Remove "
                f"it there, or set spec.engine.tidbDM.adopt if it is DMSource {source.name}.",
            )
        noted = mark(endpoint, name)
    current = same and noted == mark(endpoint, name)
    need = Need.NOTHING if current else Need.UPDATE if found else Need.REGISTER
    return SourceDiff(label=source.name, name=name, need=need, found=found, endpoint=endpoint)


async def check_update(link: TaskLink, diff: SourceDiff) -> None:
    """Raise unless the update can be expected to go through, so that nothing stops in vain."""
    assert diff.found
    assert diff.endpoint
    users = await link.client.tasks_on(diff.name)
    if not users:
        return
    moves = diff.found.login[:2] != (diff.endpoint.host, diff.endpoint.port)
    config = link.record.config
    restores = config and any(
        (s.name, s.server.host, s.server.port)
        == (diff.label, diff.endpoint.host, diff.endpoint.port)
        for s in config.sources
    )
    if moves and not (diff.found.gtid or restores):
        raise Problem(
            "ChangeRefused",
            f"source {diff.label} has no GTIDs, so DM would read the same binlog file and "
            "offset at the new address, whichever server is there. Restore the address.",
        )
    await free_worker(link, diff.label)
    link.space.willing[link.task] = time.monotonic()
    running = await _running(link, diff.name, users)
    if unwilling := _unwilling(link, running):
        raise _busy(diff, unwilling)


async def settle(link: TaskLink, source: SourceConfig, *, since: float) -> bool:
    """Make DM's source match. Return False if it has just moved, so that reports are out of date.

    Raises a transient `Problem` while other tasks are stopping, and `DmRefused` once they won't.
    """
    async with link.space.sources:
        diff = await inspect(link, source)
        if diff.endpoint is None:
            return True
        users = await link.client.tasks_on(diff.name) if diff.need is Need.UPDATE else []
        if users:
            await _update(link, diff, users, since=since)
            return False
        if diff.need is not Need.NOTHING:
            by_gtid = source.start_from is not None and source.start_from.gtid_set is not None
            await _register(link, diff, needs_gtid=by_gtid)
        await link.note("source", diff.name, value=diff.mark)
        return True


async def prune(link: TaskLink, sources: Iterable[str]) -> None:
    """Remove those that no task uses. DM is the judge of that, whoever made the task."""
    async with link.space.sources:
        for name in sources:
            try:
                await link.client.delete_source(name)
            except DmRefused as error:
                if error.code != SOURCE_IN_USE:
                    link.announce(link.ref, "SourceNotRemoved", error.message, warning=True)
            else:
                await link.note("source", name, value=None)


async def free_worker(link: TaskLink, label: str) -> str:
    if worker := await link.client.free_worker():
        return worker
    raise DmRefused(
        "NoFreeWorker",
        f"the dm-worker of source {label} takes up this change only by handing the source to "
        "another, and none is free. Add a spare dm-worker.",
        True,
        0,
    )


async def _register(link: TaskLink, diff: SourceDiff, *, needs_gtid: bool) -> None:
    if diff.found:  # unused, but its worker would keep the old login even for a new task
        await link.client.delete_source(diff.name)
    await link.note("source", diff.name, value=diff.mark)
    for gtid in (True, False):
        try:
            await link.client.create_source(_body(diff, gtid=gtid, enabled=True))
            break
        except DmRefused as error:
            if needs_gtid or not (gtid and error.code == NO_GTID):
                await link.note("source", diff.name, value=None)
                raise


async def _update(link: TaskLink, diff: SourceDiff, users: list[str], *, since: float) -> None:
    """A worker keeps its connections, so the source then moves, which rebuilds every subtask."""
    assert diff.found
    patient = time.time() < since + link.timing.patience
    if running := await _running(link, diff.name, users):
        busy = _busy(diff, running)
        waits = patient and not _unwilling(link, running)
        raise busy if waits else DmRefused(busy.reason, busy.message, True, 0)
    worker, noted = await free_worker(link, diff.label), link.noted("source", diff.name)
    await link.note("source", diff.name, value=_CHANGING)
    try:
        # Enabling a disabled source would start every task on it.
        body = _body(diff, gtid=diff.found.gtid, enabled=diff.found.enabled)
        await link.client.update_source(body)
    except DmRefused as error:
        await link.note("source", diff.name, value=noted)
        others = [task for task in users if task != link.task]
        if error.code == SOURCE_RUNNING and patient and len(_unwilling(link, others)) < len(others):
            raise _busy(diff, others) from None  # one that failed has yet to be stopped
        raise
    await link.client.transfer(diff.name, worker)
    await link.note("source", diff.name, value=diff.mark)
    message = f"source {diff.label} was updated for {', '.join(users)}, and moved to {worker}."
    link.announce(link.ref, "SourceUpdated", message)


async def _running(link: TaskLink, source: str, users: Iterable[str]) -> list[str]:
    """The other tasks that are not known to have stopped on this source."""
    running = []
    for task in users:
        if task != link.task:
            report = (await link.client.reports(task)).get(source)
            running += [] if report and report.halted(full=True) else [task]
    return running


def _unwilling(link: TaskLink, tasks: Iterable[str]) -> list[str]:
    lately = time.monotonic() - _WILLING_SECONDS
    return [task for task in tasks if link.space.willing.get(task, lately) <= lately]


def _busy(diff: SourceDiff, tasks: Iterable[str]) -> Problem:
    return Problem(
        "SourceInUse",
        f"source {diff.label} can change only while all of its tasks are stopped, and DM runs "
        f"{', '.join(tasks)} on it. A DMTask stops by itself unless it is stalled; stop any other.",
        transient=True,
    )


def _body(diff: SourceDiff, *, gtid: bool, enabled: bool) -> Json:
    assert diff.endpoint
    named = {"source_name": diff.name, "enable": enabled, "enable_gtid": gtid}
    return named | login(diff.endpoint)
