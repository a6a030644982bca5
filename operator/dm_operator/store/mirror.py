"""An in-memory copy of the store, kept current by one watch.

It may lag, but it always shows one whole revision; whoever acts on it compares revisions in the
write. After any break in the watch it lists again rather than resume, since a wiped or restored
etcd can reuse revisions, and only a listing is sure to notice.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from dm_operator.api.config import TaskConfig
from dm_operator.problem import Problem
from dm_operator.store import keys, records
from dm_operator.store.client import CALL_SECONDS, Entry, Etcd, EtcdError, Listing
from dm_operator.store.state import Stored, TaskState

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
_PROBE_SECONDS = 0.1
_MODELS: dict[keys.Kind, type[BaseModel]] = {
    "leader": records.Leader,
    "worker": records.Registration,
    "config": TaskConfig,
    "expect": records.Expect,
    "latch": records.Latch,
    "owner": records.Owner,
    "report": records.Report,
    "progress": records.Progress,
    "question": records.Question,
    "reply": records.Reply,
    "query": records.Query,
    "result": records.Result,
}


class Mirror:
    """Keep `run()` going in a task. Listeners are called in the event loop and must not block.

    With `progress=False`, what only status needs (progress and merges) is left out.
    """

    def __init__(self, etcd: Etcd, *, progress: bool = True) -> None:
        self._etcd = etcd
        self._progress = progress
        self._entries: dict[str, Entry] = {}
        self._records: dict[str, dict[keys.Kind, dict[Any, Stored[Any]]]] = {}  # uid, kind, name
        self._problems: dict[str, dict[str, Problem]] = {}  # uid, key
        self._task_listeners: list[Callable[[str], None]] = []
        self._member_listeners: list[Callable[[], None]] = []
        self._query_listeners: list[Callable[[], None]] = []
        self._advanced = asyncio.Event()
        self._probing = False
        self.revision = 0
        self.workers: Mapping[str, records.Registration] = {}
        self.listed = asyncio.Event()  # set after the first listing
        self.problem: Problem | None = EtcdError("EtcdUnavailable", "etcd has not answered yet.")
        self._active = time.monotonic()

    def on_task(self, listener: Callable[[str], None]) -> None:
        """Call `listener(uid)` after any of a task's records changes."""
        self._task_listeners.append(listener)

    def on_members(self, listener: Callable[[], None]) -> None:
        """Call `listener()` after the leader or any worker's registration changes."""
        self._member_listeners.append(listener)

    def on_queries(self, listener: Callable[[], None]) -> None:
        self._query_listeners.append(listener)

    @property
    def queries(self) -> Mapping[str, Stored[records.Query]]:
        """By the DMQuery's uid, as are the `results`."""
        return self._records.get(keys.NO_TASK, {}).get("query", {})

    @property
    def results(self) -> Mapping[str, Stored[records.Result]]:
        return self._records.get(keys.NO_TASK, {}).get("result", {})

    @property
    def current(self) -> bool:
        """Whether the watch is up. If not, `problem` says why, and the copy may be stale."""
        return self.problem is None

    @property
    def alive(self) -> bool:
        """Whether `run` is still watching or retrying, for a liveness probe."""
        return time.monotonic() - self._active < 120

    def led(self, namespaces: Collection[str]) -> bool:
        """Whether some operator leads any of them. An empty list means all."""
        leaders = self._records.get("", {}).get("leader", {})
        return any(name in ("", *namespaces) or not namespaces for name in leaders)

    def uids(self) -> set[str]:
        return (self._records.keys() | self._problems.keys()) - {"", keys.NO_TASK}

    def task(self, uid: str) -> TaskState:
        """A snapshot that later changes leave alone; `empty` if etcd knows no such task."""
        kinds = self._records.get(uid, {})
        return TaskState(
            uid=uid,
            revision=self.revision,
            config=kinds.get("config", {}).get(""),
            expect=kinds.get("expect", {}).get(""),
            latch=kinds.get("latch", {}).get(""),
            owners=dict(kinds.get("owner", {})),
            reports=dict(kinds.get("report", {})),
            progress=dict(kinds.get("progress", {})),
            merges=dict(kinds.get("merge", {})),
            questions=dict(kinds.get("question", {})),
            replies=dict(kinds.get("reply", {})),
            workers=self.workers,
            problems=dict(self._problems.get(uid, {})),
        )

    async def reach(self, revision: int) -> None:
        """Return once the copy shows `revision`, such as an `Outcome`'s; or raise `EtcdError`."""
        deadline = time.monotonic() + 2 * CALL_SECONDS
        while self.revision < revision:
            if time.monotonic() > deadline:
                raise self.problem or EtcdError("EtcdUnavailable", "the etcd watch is lagging.")
            try:
                async with asyncio.timeout(_PROBE_SECONDS):
                    await self._advanced.wait()
            except TimeoutError:
                await self._probe()

    async def run(self) -> None:
        while True:
            self._active = time.monotonic()
            try:
                await self._follow()
            except EtcdError as error:
                if self.problem is None or self.problem.message != error.message:
                    log.warning("%s", error)
                self.problem = error
            await asyncio.sleep(_RETRY_SECONDS)

    async def _follow(self) -> None:
        self._replace(await self._etcd.list(keys.ROOT))
        self.listed.set()
        async with contextlib.aclosing(self._etcd.watch(keys.ROOT, after=self.revision)) as watch:
            async for batch in watch:
                self._active, self.problem = time.monotonic(), None
                if news := [entry for entry in batch if entry.revision > self.revision]:
                    self._apply(news, news[-1].revision)

    async def _probe(self) -> None:
        """Skip revisions that touched none of our keys, of which the watch says nothing."""
        if self._probing or not self.current:
            return
        self._probing, known = True, self.revision
        try:
            since = await self._etcd.list(keys.ROOT, after=known)
        finally:
            self._probing = False
        unchanged = not since.entries and since.count == len(self._entries)
        if unchanged and self.revision == known < since.revision:
            self._apply([], since.revision)

    def _replace(self, listing: Listing) -> None:
        gone = self._entries.keys() - {entry.key for entry in listing.entries}
        changes = [Entry(key=key, value=None, revision=listing.revision) for key in gone]
        changes += [entry for entry in listing.entries if self._entries.get(entry.key) != entry]
        self.problem = None
        self._apply(changes, listing.revision)

    def _apply(self, changes: Iterable[Entry], revision: int) -> None:
        touched = {uid for entry in changes if (uid := self._store(entry)) is not None}
        self.revision = revision
        self._advanced.set()
        self._advanced = asyncio.Event()
        if "" in touched:
            workers = self._records.get("", {}).get("worker", {})
            self.workers = {name: stored.value for name, stored in workers.items()}
            for member_listener in self._member_listeners:
                member_listener()
        for query_listener in self._query_listeners if touched & {"", keys.NO_TASK} else ():
            query_listener()
        for uid in touched - {"", keys.NO_TASK}:
            for listener in self._task_listeners:
                listener(uid)

    def _store(self, entry: Entry) -> str | None:
        """Return the uid that changed, "" for the leader or a worker, None for nothing known."""
        if entry.value is None:
            self._entries.pop(entry.key, None)
        else:
            self._entries[entry.key] = entry
        key = keys.parse(entry.key)
        if key is None or (key.kind in ("progress", "merge") and not self._progress):
            return None
        kinds = self._records.setdefault(key.uid, {})
        named = kinds.setdefault(key.kind, {})
        problems = self._problems.setdefault(key.uid, {})
        named.pop(key.name, None)
        problems.pop(entry.key, None)
        if entry.value is not None:
            try:
                model = _MODELS.get(key.kind)
                value = records.decode(model, entry.key, entry.value) if model else entry.value
                named[key.name] = Stored(value=value, revision=entry.revision, lease=entry.lease)
            except Problem as problem:
                log.error("%s", problem)
                problems[entry.key] = problem
        if not problems:
            del self._problems[key.uid]
        if not any(kinds.values()):
            del self._records[key.uid]
        return key.uid
