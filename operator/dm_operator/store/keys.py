"""Where each record lives. Names are percent-encoded, so that each stays one path segment."""

from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote, unquote

from dm_operator.mysql.names import TableName

ROOT = "/dm/v1/"
LEADER = f"{ROOT}leader"
WORKERS = f"{ROOT}workers/"
TASKS = f"{ROOT}tasks/"
NO_TASK = "/"  # in place of a task's uid, for queries and their results

Kind = (
    Literal["leader", "worker", "config", "expect", "latch", "owner", "report", "progress"]
    | Literal["merge", "question", "reply", "query", "result"]
)


def worker(name: str) -> str:
    return WORKERS + _segment(name)


def task(uid: str) -> str:
    """The prefix of all of a task's keys."""
    return f"{TASKS}{_segment(uid)}/"


def config(uid: str) -> str:
    return f"{task(uid)}config"


def expect(uid: str) -> str:
    return f"{task(uid)}expect"


def latch(uid: str) -> str:
    return f"{task(uid)}latch"


def owner(uid: str, source: str = "") -> str:
    """Without a source, the prefix of all of them."""
    return f"{task(uid)}owner/{_segment(source)}"


def report(uid: str, source: str = "") -> str:
    """Without a source, the prefix of all of them."""
    return f"{task(uid)}report/{_segment(source)}"


def progress(uid: str, source: str = "") -> str:
    """Without a source, the prefix of all of them."""
    return f"{task(uid)}progress/{_segment(source)}"


def merge(uid: str, table: TableName) -> str:
    """The shard DDL record of a merged target table."""
    return f"{task(uid)}shard/{_segment(table.schema)}/{_segment(table.table)}"


def question(uid: str, nonce: str) -> str:
    return f"{task(uid)}question/{_segment(nonce)}"


def reply(uid: str, nonce: str, source: str = "") -> str:
    """Without a source, the prefix of all replies to the question."""
    return f"{task(uid)}reply/{_segment(nonce)}/{_segment(source)}"


def query(uid: str) -> str:
    return f"{ROOT}queries/{_segment(uid)}"


def result(uid: str) -> str:
    return f"{ROOT}results/{_segment(uid)}"


@dataclass(frozen=True, kw_only=True)
class Key:
    kind: Kind
    uid: str = ""  # empty for the leader and the workers
    # Of the namespace, source, worker, merged table or question; for a reply, nonce and source.
    name: str | tuple[str, str] = ""


def parse(key: str) -> Key | None:
    """None for a key that this version does not know."""
    if not key.startswith(ROOT):
        return None
    match [unquote(part) for part in key.removeprefix(ROOT).split("/")]:
        case ["leader"]:
            return Key(kind="leader")
        case ["leader", namespace] if namespace:
            return Key(kind="leader", name=namespace)
        case ["workers", name] if name:
            return Key(kind="worker", name=name)
        case ["queries" | "results" as kind, uid] if uid:
            return Key(kind="query" if kind == "queries" else "result", uid=NO_TASK, name=uid)
        case ["tasks", uid, kind] if uid and kind in _PER_TASK:
            return Key(kind=_PER_TASK[kind], uid=uid)
        case ["tasks", uid, kind, source] if uid and source and kind in _PER_SOURCE:
            return Key(kind=_PER_SOURCE[kind], uid=uid, name=source)
        case ["tasks", uid, "shard", schema, table] if uid:
            return Key(kind="merge", uid=uid, name=TableName(schema, table))
        case ["tasks", uid, "question", nonce] if uid and nonce:
            return Key(kind="question", uid=uid, name=nonce)
        case ["tasks", uid, "reply", nonce, source] if uid and nonce and source:
            return Key(kind="reply", uid=uid, name=(nonce, source))
    return None


_PER_TASK: dict[str, Kind] = {"config": "config", "expect": "expect", "latch": "latch"}
_PER_SOURCE: dict[str, Kind] = {"owner": "owner", "report": "report", "progress": "progress"}


def _segment(name: str) -> str:
    return quote(name, safe="")
