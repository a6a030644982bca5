"""The dm-workers of the double: subtasks that act on their expected stage late, as real ones do."""

import asyncio
from dataclasses import dataclass, field

LAG = 0.03  # before a worker sees a start or a stop


@dataclass
class Subtask:
    cluster: object
    task: str
    source: str
    stored: dict  # the master's copy of the task, with only this source's rules
    expected: str = "Stopped"
    stage: str = "Stopped"
    unit: str = "Dump"
    error: str | None = None
    loaded: dict = None  # the worker's copy
    logins: tuple = None  # of its connections, which only a rebuild replaces
    sync: dict = field(default_factory=dict)  # laid over sync_status
    entry: dict | None = field(default_factory=dict)  # laid over its status; None leaves it out
    ignore_stops: int = 0
    starts: int = 0
    copies: int = 0

    def __post_init__(self):
        self.obeying = asyncio.Event()  # clear it for a worker that sees no more orders
        self.pausing = asyncio.Event()  # clear it for a pause that takes its time
        self.obeying.set()
        self.pausing.set()
        self._orders = asyncio.Queue()
        self._loop = asyncio.create_task(self._obey())
        self.build()

    @property
    def key(self):
        target = self.stored["target_config"]
        return target["host"], target["port"], self.stored["meta_schema"], self.task, self.source

    def close(self):
        self._loop.cancel()

    def build(self):
        """As when it is created, or its worker restarts, or its source moves."""
        self.loaded, self.error, self.stage = self.stored, None, "Stopped"
        login = self.cluster.worker_login[self.source]
        self.logins = login, self.stored["target_config"]["password"]
        fresh = "Sync" if self.stored["task_mode"] == "incremental" else "Dump"
        self.unit = self.cluster.checkpoints.get(self.key, fresh)
        if self.expected == "Running":
            self.run()

    def expect(self, stage):
        self.expected = stage
        self._orders.put_nowait(stage)

    def run(self):
        """Also an auto-resume, which reloads nothing."""
        if self.loaded != self.stored:
            self.cluster.breaches.append(f"{self.source} ran {self.task} on an old config")
        self.stage, self.error, self.starts = "Running", None, self.starts + 1
        if self.cluster.loads_at_once:
            self.finish_load()

    def finish_load(self):
        self.copies += self.unit == "Dump"
        full = self.stored["task_mode"] == "full"
        self.unit = self.cluster.checkpoints[self.key] = "Load" if full else "Sync"
        self.stage = "Finished" if full else self.stage

    def fail(self, message):
        self.stage, self.error = "Paused", message

    def status(self):
        entry = {
            "name": self.task,
            "source_name": self.source,
            "worker_name": self.cluster.bound[self.source],
            "stage": self.stage,
            "unit": self.unit,
            "unresolved_ddl_lock_id": "",
        }
        at = "(mysql-bin.000001, 1979)"
        detail = {
            "Dump": {"finished_rows": 10, "estimate_total_rows": 40},
            "Load": {"finished_bytes": 250, "total_bytes": 1000, "bps": 50},
            "Sync": {"master_binlog": at, "syncer_binlog": at, "synced": True}
            | {"seconds_behind_master": 0, "blocking_ddls": None, "unresolved_groups": None}
            | self.sync,
        }
        entry[f"{self.unit.lower()}_status"] = detail[self.unit]
        return entry | ({"error_msg": self.error} if self.error else {}) | self.entry

    async def _obey(self):
        while stage := await self._orders.get():
            await asyncio.sleep(LAG)
            await self.obeying.wait()
            if stage == "Running" and self.stage in ("Paused", "Stopped"):
                self.cluster.worker_login[self.source] = self.cluster.login(self.source)
                if (self.stage, self.unit) == ("Paused", "Sync"):
                    self.loaded = self.stored
                self.run()
            elif stage == "Stopped" and self.ignore_stops:
                self.ignore_stops -= 1
            elif stage == "Stopped" and self.stage == "Running":
                self.stage = "Pausing"
                await asyncio.sleep(LAG)
                await self.pausing.wait()
                self.stage = "Paused"
