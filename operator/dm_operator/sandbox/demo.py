"""A migration under a write load, edited and altered while it runs, checked row by row, and cut
over."""

import shlex
import time
from collections.abc import Callable
from functools import partial

from dm_operator.api.cutover import CutoverStatus
from dm_operator.api.model import CUTOVERS, GROUP, TASKS, VERSION
from dm_operator.api.status import ConditionType, TaskStatus
from dm_operator.problem import Problem
from dm_operator.sandbox import shop
from dm_operator.sandbox.cluster import Sandbox
from dm_operator.sandbox.narration import narrate
from dm_operator.sandbox.screen import Screen
from dm_operator.sandbox.session import stocked_sandbox

TASK = "shop"
PATIENCE_SECONDS = 180
_POLL_SECONDS = 0.1
_TASK_PATH = f"/apis/{GROUP}/{VERSION}/namespaces/default/{TASKS}/{TASK}"
_IN_SYNC = (ConditionType.READY, ConditionType.LOADED, ConditionType.CAUGHT_UP)


def run(screen: Screen) -> bool:
    """Whether the target ended up equal to the sources."""
    with stocked_sandbox(screen) as sandbox:
        try:
            equal = _Demo(sandbox, screen).play()
        except Problem:
            # The logs are about to be deleted.
            for process in sandbox.components:
                screen.heading(f"The end of the log of {process.name}")
                screen.output(process.log(15))
            raise
    outcome = "matches" if equal else "does NOT match"
    screen.verdict(f"The data {outcome}. The servers and their files are gone.", good=equal)
    return equal


class _Demo:
    def __init__(self, sandbox: Sandbox, screen: Screen) -> None:
        self._sandbox = sandbox
        self._screen = screen

    def play(self) -> bool:
        with shop.WriteLoad(self._sandbox.sources) as load:
            self._migrate()
            self._edit()
            self._add_column()
        if equal := self._verify(load.transactions):
            self._cut_over()
        return equal

    def _migrate(self) -> None:
        self._screen.heading("Migrate and merge, while both sources take writes")
        self._kubectl("apply -f examples/")
        status = self._wait("Copying", _in_sync)
        for source in status.sources:
            self._screen.good(f"{source.worker} has copied {source.name} and follows its binlog")

    def _edit(self) -> None:
        self._screen.heading("Add a table to the running task; etcd's history shows each step")
        etcd = self._sandbox.etcd
        seen = etcd.revision()
        # A paused worker repeats its answer when the config changes under it.
        said: dict[str, str] = {}

        def tell_then_check(status: TaskStatus) -> bool:
            # Status follows etcd, so this history holds all that `status` rests on.
            nonlocal seen
            for write in etcd.history(after=seen):
                seen = write.revision
                if (step := narrate(write)) and said.get(write.key) != step.action:
                    said[write.key] = step.action
                    self._screen.step(step)
            return _in_sync(status)

        self._kubectl(
            f"patch dmtask {TASK} --type=json --patch-file=examples/edits/add-reviews.yaml"
        )
        status = self._wait("Updating", tell_then_check)
        self._screen.good(f"Generation {status.applied_generation} is Ready, loaded and caught up")
        self._kubectl("get dmtask")

    def _add_column(self) -> None:
        self._screen.heading("Add a column to the merged shards, one at a time; rows keep flowing")
        for number, shard in enumerate(shop.SHARDS, 1):
            with self._sandbox.sources[shard.source].connect() as db:
                for sql in (
                    f"ALTER TABLE {shard.name.sql} ADD COLUMN gift BOOL NOT NULL DEFAULT 0",
                    f"UPDATE {shard.name.sql} SET gift = 1 ORDER BY id LIMIT 1000",
                ):
                    self._screen.command(sql, f"on {shard.source}")
                    db.execute(sql)
            self._wait("Following", partial(self._has_gifts, shard))
            self._screen.good(
                f"the target has the column and {shard.source}'s values; "
                f"{number} of {len(shop.SHARDS)} shards have changed"
            )

    def _has_gifts(self, shard: shop.Table, _: TaskStatus) -> bool:
        name = shard.target.sql
        with self._sandbox.target.connect() as db:
            return bool(
                db.rows(f"SHOW COLUMNS IN {name} LIKE 'gift'")
                and db.rows(f"SELECT 1 FROM {name} WHERE gift AND id > {shard.offset} LIMIT 1")
            )

    def _verify(self, transactions: int) -> bool:
        sandbox = self._sandbox
        self._screen.heading(f"Stop writing after {transactions:,} transactions; compare every row")
        self._wait("Waiting for the last write", lambda _: shop.has_arrived(sandbox.target))
        with self._screen.busy("Comparing"):
            results = shop.compare(sandbox.sources, sandbox.target)
        for result in results:
            summary = f"{'.'.join(result.table):<16}{result.rows:,} rows"
            if result.equal:
                self._screen.good(f"{summary}, identical")
            else:
                self._screen.bad(
                    f"{summary}; in the target, {result.missing:,} missing "
                    f"and {result.unexpected:,} unexpected"
                )
        return all(result.equal for result in results)

    def _cut_over(self) -> None:
        self._screen.heading("Cut over: verify, freeze the sources, drain, and open the target")
        self._kubectl("apply -f examples/cutover/")
        self._kubectl(f"wait dmcutover/{TASK} --for=condition=Ready --timeout={PATIENCE_SECONDS}s")
        found = self._sandbox.apiserver.request("GET", _TASK_PATH.replace(TASKS, CUTOVERS))
        seconds = CutoverStatus.parse(found["status"]).downtime_seconds
        self._screen.good(f"The target takes the writes now. The downtime was {seconds:.2f} s")

    def _kubectl(self, arguments: str) -> None:
        sandbox = self._sandbox
        self._screen.command(f"kubectl {arguments}")
        self._screen.output(
            sandbox.apiserver.kubectl(*shlex.split(arguments), cwd=sandbox.directory)
        )

    def _wait(self, doing: str, done: Callable[[TaskStatus], bool]) -> TaskStatus:
        """Until `done` accepts a status of the task's newest generation."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        with self._screen.busy(doing) as show:
            while True:
                self._sandbox.check()
                status = self._status()
                if done(status):
                    return status
                show(_summary(status))
                if status.holds(ConditionType.STALLED):
                    raise Problem("DemoFailed", f"the task stalled: {_summary(status)}")
                if time.monotonic() > deadline:
                    raise Problem(
                        "DemoFailed",
                        f"still {doing.lower()} after {PATIENCE_SECONDS} s: {_summary(status)}",
                    )
                time.sleep(_POLL_SECONDS)

    def _status(self) -> TaskStatus:
        """Empty while the operator has yet to see the newest generation."""
        task = self._sandbox.apiserver.request("GET", _TASK_PATH)
        status = TaskStatus.parse(task.get("status", {}))
        current = status.observed_generation == task["metadata"]["generation"]
        return status if current else TaskStatus()


def _in_sync(status: TaskStatus) -> bool:
    return all(map(status.holds, _IN_SYNC))


def _summary(status: TaskStatus) -> str:
    """The message of the first condition that stands in the way."""
    stalled = [ConditionType.STALLED] if status.holds(ConditionType.STALLED) else []
    for kind in (*stalled, *(kind for kind in _IN_SYNC if not status.holds(kind))):
        condition = status.condition(kind)
        return (condition.message or condition.reason) if condition else "no status yet"
    return "the task is in sync"
