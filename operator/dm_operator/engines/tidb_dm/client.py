"""dm-master's OpenAPI. Every call has a deadline, and no answer is logged or passed on whole."""

import contextlib
import json
import re
import ssl
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import aiohttp

from dm_operator.engines.tidb_dm.layout import Json, Layout
from dm_operator.engines.tidb_dm.reports import NEEDS_NEWER_DM, DmReport
from dm_operator.problem import Problem

NO_GTID = 26007
SOURCE_IN_USE = 46010
SOURCE_RUNNING = 46025
TASK_EXISTS = 46014
_NO_SOURCE = 46008
_NO_TASK = (46016, 46018)
_NO_REPORT = "query-status response is nil"
# Nothing was done, and the same call may well work in a moment.
_BUSY = frozenset({46001, 46024})
# These heal, but not in a moment: an unbound source, a worker that does not answer, a database.
_LATER = frozenset({10001, 38008, 40070, 46008, 46009, SOURCE_RUNNING})
_UPDATE_LATER = re.compile(r"have not bound|no running tasks|current unit|code=(40054|36058)")
# MySQL 8.4 removed the statement. DM does not tell its version, so this is how an old one shows.
_OLD_STATEMENT = re.compile(r"Error 1064\b.{0,250}MASTER STATUS")
_FIXES = {
    38058: "Enable the source in DM, which starts every task on it.",
    46009: "DM needs one dm-worker for each source: add one.",
    SOURCE_RUNNING: "Stop the other tasks on this source, and its relay log.",
}
_CONNECTIONS = 32
_LONGEST_ANSWER = 64 << 20
_LONGEST_ERROR = 1500


@dataclass(frozen=True, kw_only=True)
class Timing:
    """In seconds."""

    call: float = 40  # a status call may wait 30 s for a worker that is pausing
    precheck: float = 180  # creating or updating a task or a source
    quick: float = 0.5  # between polls, just after a change
    slow: float = 15  # and at rest
    settle: float = 3  # for a worker to act on a start or a stop
    retry: float = 15  # after DM has refused a config; it doubles
    patience: float = 60  # for the other tasks on a source to stop
    lease: float = 15


class DmRefused(Problem):
    """DM has answered no. After any other `Problem`, a call may yet have taken effect."""

    def __init__(self, reason: str, message: str, transient: bool = False, code: int = 0) -> None:
        super().__init__(reason, message, transient)
        self.args = (reason, message, transient, code)
        self.code = code


@dataclass(frozen=True, kw_only=True)
class DmSource:
    login: tuple[str, int, str]  # host, port and user
    gtid: bool
    enabled: bool


class DmClient:
    def __init__(self, url: str, tls: ssl.SSLContext | None, timing: Timing) -> None:
        self.url = url
        self._timing = timing
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls or True, limit=_CONNECTIONS)
        )
        self._secrets: set[str] = set()

    async def close(self) -> None:
        await self._session.close()

    def hide(self, login: Json) -> None:
        """Keep its password and key out of whatever DM says from now on."""
        key = (login.get("security") or {}).get("ssl_key_content")
        self._secrets.update(filter(None, (login.get("password"), key)))

    async def cluster(self) -> str:
        """What identifies the cluster, whichever address it is reached by."""
        with self._reading():
            return str((await self._call("GET", "cluster", "info"))["cluster_id"])

    async def keeps_checkpoints(self) -> bool:
        """DM has no version call, and ignores parameters it lacks. But it serves its schema."""
        with self._reading():
            paths = (await self._call("GET", "dm.json"))["paths"]
            parameters = paths["/api/v1/tasks/{task-name}"]["delete"]["parameters"]
            return any(parameter.get("name") == "keep_meta" for parameter in parameters)

    async def free_worker(self) -> str | None:
        with self._reading():
            workers = (await self._call("GET", "cluster", "workers"))["data"] or ()
            return min((w["name"] for w in workers if w["bound_stage"] == "free"), default=None)

    async def source(self, name: str) -> DmSource | None:
        with self._reading(), _unless(_NO_SOURCE):
            found = await self._call("GET", "sources", name, missing=_NO_SOURCE)
            login = found["host"], found["port"], found["user"]
            return DmSource(login=login, gtid=found["enable_gtid"], enabled=found["enable"])
        return None

    async def tasks_on(self, source: str) -> list[str]:
        with self._reading():
            found = await self._call("GET", "sources", source, query={"with_status": "true"})
            return sorted(found.get("task_name_list") or ())

    async def create_source(self, source: Json) -> None:
        await self._call("POST", "sources", body={"source": source}, slow=True)

    async def update_source(self, source: Json) -> None:
        name = source["source_name"]
        await self._call("PUT", "sources", name, body={"source": source}, slow=True)

    async def transfer(self, source: str, worker: str) -> None:
        await self._call("POST", "sources", source, "transfer", body={"worker_name": worker})

    async def delete_source(self, name: str) -> None:
        """Unless a task uses it."""
        with _unless(_NO_SOURCE):
            await self._call("DELETE", "sources", name)

    async def task(self, name: str) -> Layout | None:
        with self._reading(), _unless(*_NO_TASK):
            found = await self._call("GET", "tasks", name)
            self.hide(found["target_config"])
            return Layout.read(found)
        return None

    async def reports(self, task: str) -> dict[str, DmReport]:
        """A source that is left out is unknown."""
        try:
            with self._reading():
                entries = (await self._call("GET", "tasks", task, "status"))["data"] or ()
                for entry in entries:
                    entry["error_msg"] = self._scrubbed(entry.get("error_msg") or "")
                return {entry["source_name"]: DmReport.read(entry) for entry in entries}
        except DmRefused as error:
            if error.code in _NO_TASK or _NO_REPORT in error.message:
                return {}
            raise

    async def create_task(self, task: Json) -> None:
        await self._call("POST", "tasks", body={"task": task}, slow=True)

    async def update_task(self, task: Json) -> None:
        await self._call("PUT", "tasks", task["name"], body={"task": task}, slow=True)

    async def delete_task(self, name: str, *, keep_meta: bool) -> None:
        query = {"force": "true"} | ({"keep_meta": "true"} if keep_meta else {})
        with _unless(*_NO_TASK):
            await self._call("DELETE", "tasks", name, query=query, slow=True)

    async def operate(self, task: str, verb: str, sources: Collection[str]) -> None:
        """Start or stop. With no sources listed, DM would say yes for a task that it lacks."""
        assert sources
        await self._call("POST", "tasks", task, verb, body={"source_name_list": sorted(sources)})

    async def _call(
        self,
        method: str,
        *path: str,
        body: Json | None = None,
        query: Mapping[str, str] | None = None,
        slow: bool = False,
        missing: int | None = None,
    ) -> Any:
        """`missing` is the code that an empty 404 stands for."""
        what = f"{method} /api/v1/{'/'.join(quote(part, safe='') for part in path)}"
        for sent in (body or {}).values():
            if isinstance(sent, dict):
                self.hide(sent.get("target_config", sent))
        seconds = self._timing.precheck if slow else self._timing.call
        status, data = await self._send(what, body, query, seconds)
        try:
            answer = json.loads(data)
        except (ValueError, RecursionError):
            answer = None
        if 200 <= status < 300:
            return answer
        if status == 404 and not data and missing:
            raise DmRefused("DMRefused", f"DM has no {path[-1]}.", True, missing)
        raise self._error(what, status, data, answer)

    async def _send(
        self, what: str, body: Json | None, query: Mapping[str, str] | None, seconds: float
    ) -> tuple[int, bytes]:
        method, path = what.split()
        try:
            async with self._session.request(
                method,
                self.url.rstrip("/") + path,
                json=body,
                params=query,
                allow_redirects=False,  # the body may hold passwords
                timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=min(5, seconds)),
            ) as response:
                data = bytearray()
                async for chunk in response.content.iter_any():
                    data += chunk
                    if len(data) > _LONGEST_ANSWER:
                        raise self._not_dm()
                return response.status, bytes(data)
        except aiohttp.ClientResponseError:  # it would quote the answer
            raise self._not_dm() from None
        except (aiohttp.ClientError, OSError) as error:
            cause = f"no answer in {seconds:g} s" if isinstance(error, TimeoutError) else error
            raise Problem(
                "DMUnreachable",
                f"{what} at {self.url} failed: {cause}. Check spec.engine.tidbDM's url and "
                "tlsSecretName, and that dm-master runs.",
                transient=True,
            ) from None

    def _error(self, what: str, status: int, data: bytes, answer: Any) -> Problem:
        if (status == 400 and not data) or status in (502, 503, 504):
            message = f"dm-master at {self.url} has no leader, or can't reach it. Check its peers."
            return Problem("DMHasNoLeader", message, transient=True)
        if status != 400 or not isinstance(answer, dict):
            return self._not_dm(status)
        code = answer.get("error_code", 0)
        said = str(answer.get("error_msg") or answer.get("error") or answer.get("msg") or "")
        if _OLD_STATEMENT.search(said):
            message = (
                f"DM refused {what}, because a source does not know SHOW MASTER STATUS. "
                f"{NEEDS_NEWER_DM}. Upgrade DM, or use the built-in engine."
            )
            return DmRefused("UnsupportedServer", message, False, code)
        said = " ".join(self._scrubbed(said).split())[:_LONGEST_ERROR].rstrip(".")
        message = f"DM refused {what}: {said}. {_FIXES.get(code, '')}".rstrip()
        if code in _BUSY:
            return Problem("DMBusy", message, transient=True)
        later = code in _LATER or (code == 46035 and bool(_UPDATE_LATER.search(said)))
        return DmRefused("PrecheckFailed" if code == 26005 else "DMRefused", message, later, code)

    def _not_dm(self, status: int | None = None) -> Problem:
        answered = f"with status {status}" if status else "with something else"
        return Problem(
            "NotDMOpenAPI",
            f"{self.url} does not answer as DM's OpenAPI does, but {answered}. Check the URL, "
            "and set openapi = true on every dm-master.",
            transient=True,
        )

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        """A traceback could show parts of the answer."""
        try:
            yield
        except (KeyError, TypeError, AttributeError, ValueError):
            raise self._not_dm() from None

    def _scrubbed(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            for form in (secret, json.dumps(secret)[1:-1]):
                text = text.replace(form, "******")
        return text


@contextlib.contextmanager
def _unless(*codes: int) -> Iterator[None]:
    try:
        yield
    except DmRefused as error:
        if error.code not in codes:
            raise
