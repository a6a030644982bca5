"""The newest known copy of each of our resources, from watches, listings and our own writes."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from dm_operator.api.model import CUTOVERS, QUERIES, SOURCES, TASKS
from dm_operator.controller.objects import (
    Body,
    CachedCutover,
    CachedQuery,
    CachedSource,
    CachedTask,
    Resource,
)
from dm_operator.kube.client import Kube, path

R = TypeVar("R", bound=Resource)
Name = tuple[str, str]  # a namespace, and a name in it

_PAGE = "100"


class ResourceCache(Generic[R]):
    """One kind. `changed(before, after)` is called for each change; None is absence."""

    def __init__(
        self, plural: str, parse: Callable[[Body], R], changed: Callable[[R | None, R | None], None]
    ) -> None:
        self.plural = plural
        self.objects: dict[Name, R] = {}
        self._parse = parse
        self._changed = changed
        self._touched: set[Name] = set()  # since the present listing began

    def watched(self, body: Body, *, deleted: bool) -> None:
        name, metadata = _name(body), body["metadata"]
        known = self.objects.get(name)
        self._touched.add(name)
        if deleted:
            if known and known.uid == metadata["uid"]:
                self._set(name, None)
        elif known is None or int(metadata["resourceVersion"]) > int(known.resource_version):
            self._set(name, self._parse(body))

    def written(self, body: Body) -> None:
        """An answer to our own write. It may arrive after the watch has seen the object go."""
        if _name(body) in self.objects:
            self.watched(body, deleted=False)

    async def relist(self, kube: Kube, namespaces: Sequence[str]) -> bool:
        """Return whether the listing had news, which a working watch would soon bring too.

        A watch that reconnects by listing does not say what was deleted meanwhile; this does.
        """
        self._touched, news = set(), False
        unseen = set(self.objects)
        for namespace in namespaces or [""]:
            query = {"limit": _PAGE}
            while True:
                page = await kube.request("GET", path(self.plural, namespace), query=query)
                unseen.difference_update(map(_name, page["items"]))
                news |= self._listed(page["items"])
                if not page["metadata"].get("continue"):
                    break
                query["continue"] = page["metadata"]["continue"]
        for name in unseen - self._touched:
            self._set(name, None)
        return news

    def _listed(self, bodies: Iterable[Body]) -> bool:
        news = False
        for body in bodies:
            name, known = _name(body), self.objects.get(_name(body))
            if name in self._touched:
                self.written(body)
            # Not "newer": a cluster restored from a backup goes back to older versions.
            elif known is None or known.resource_version != body["metadata"]["resourceVersion"]:
                self._set(name, self._parse(body))
                news = True
        return news

    def _set(self, name: Name, after: R | None) -> None:
        before = self.objects.pop(name, None)
        if after:
            self.objects[name] = after
        self._changed(before, after)


class Cache:
    """`wake(plural, namespace, name)` is called for each object that a change concerns."""

    def __init__(
        self, kube: Kube, namespaces: Sequence[str], wake: Callable[[str, str, str], None]
    ) -> None:
        self.namespaces = namespaces
        self.tasks = ResourceCache(TASKS, CachedTask.of, self._task_changed)
        self.sources = ResourceCache(SOURCES, CachedSource.of, self._source_changed)
        self.queries = ResourceCache(QUERIES, CachedQuery.of, self._query_changed)
        self.cutovers = ResourceCache(CUTOVERS, CachedCutover.of, self._cutover_changed)
        self.kinds: dict[type, ResourceCache[Any]] = {
            CachedSource: self.sources,
            CachedTask: self.tasks,
            CachedQuery: self.queries,
            CachedCutover: self.cutovers,
        }
        self.names: dict[str, Name] = {}  # of the tasks, by uid
        self._kube = kube
        self._wake = wake
        self._users: dict[Name, set[str]] = {}
        self._cutovers: dict[Name, set[str]] = {}
        self._listing = asyncio.Lock()

    def serves(self, namespace: str) -> bool:
        return not self.namespaces or namespace in self.namespaces

    def users(self, source: Name) -> list[str]:
        """The tasks that list this source, or may still be running it."""
        return sorted(self._users.get(source, ()))

    def cutovers_of(self, task: Name) -> list[CachedCutover]:
        """Only the first acts: the one that has begun, or else the oldest."""
        found = (self.cutovers.objects[task[0], name] for name in self._cutovers.get(task, ()))
        return sorted(found, key=lambda each: (each.hold is None, each.created, each.name))

    async def relist(self) -> set[str]:
        """Return the plurals of the kinds that had news."""
        async with self._listing:
            return {
                resources.plural
                for resources in self.kinds.values()
                if await resources.relist(self._kube, self.namespaces)
            }

    def _task_changed(self, before: CachedTask | None, after: CachedTask | None) -> None:
        task = after or before
        assert task
        if before:
            del self.names[before.uid]
        if after:
            self.names[after.uid] = after.namespace, after.name
        was, now = (set(t.used_sources if t and not t.deleting else ()) for t in (before, after))
        for name in was ^ now:
            source = task.namespace, name
            users = self._users.pop(source, set()) ^ {task.name}
            if users:
                self._users[source] = users
            self._wake(SOURCES, *source)
        self._wake(TASKS, task.namespace, task.name)

    def _cutover_changed(self, before: CachedCutover | None, after: CachedCutover | None) -> None:
        for cutover in filter(None, (before, after)):
            task = cutover.namespace, cutover.task
            if names := self._cutovers.pop(task, set()) ^ {cutover.name}:
                self._cutovers[task] = names
            self._wake(TASKS, *task)
            self._wake(CUTOVERS, *task)

    def _query_changed(self, before: CachedQuery | None, after: CachedQuery | None) -> None:
        query = after or before
        assert query
        self._wake(QUERIES, *query.key)

    def _source_changed(self, before: CachedSource | None, after: CachedSource | None) -> None:
        source = after or before
        assert source
        if not (before and after and before.spec_version == after.spec_version):
            for task in self.users((source.namespace, source.name)):
                self._wake(TASKS, source.namespace, task)
        self._wake(SOURCES, source.namespace, source.name)


def _name(body: Body) -> Name:
    return body["metadata"]["namespace"], body["metadata"]["name"]
