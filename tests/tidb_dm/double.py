"""A stand-in for dm-master's OpenAPI, with the faults of the real one left in.

It moves no rows. It notes as a breach whatever DM would let through and a user would suffer from.
"""

import asyncio
import copy
import functools
import itertools
import json
import os
import re
from collections import namedtuple
from pathlib import Path

import yaml
from aiohttp import web

from tests.tidb_dm.workers import Subtask

Call = namedtuple("Call", "method path query body")
MASTER_ONLY = ("timezone", "safe_mode", "session", "keep_meta")
_ids = itertools.count(7_000_000_000_000_000_001)


class DmError(Exception):
    def __init__(self, code, message):
        self.code, self.message = code, message


class Double:
    def __init__(self, version="master", workers=3):
        self.version, self.id = version, next(_ids)
        self.workers = [f"worker-{n}" for n in range(workers)]
        self.sources, self.bound, self.worker_login = {}, {}, {}
        self.tasks = {}  # subtasks, by task and source
        self.checkpoints = {}  # the unit to resume in, by Subtask.key
        self.calls, self.breaches = [], []
        self.loads_at_once = True
        self.gtid = True
        self.purged = set()  # binlog files
        self.precheck_error = None
        self.target_requires_tls = False
        self.hooks = []  # async (call, handle) -> response or None

    async def start(self, ssl=None):
        app = web.Application()
        app.router.add_route("*", "/api/v1/{path:.*}", self._serve)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=ssl).start()
        self.url = f"{'https' if ssl else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def close(self):
        await self._runner.cleanup()
        for subtask in self.subtasks():
            subtask.close()

    def subtasks(self, source=None):
        found = (subtask for task in self.tasks.values() for subtask in task.values())
        return [subtask for subtask in found if source in (None, subtask.source)]

    def login(self, source):
        return tuple(self.sources[source].get(key) for key in ("host", "port", "user", "password"))

    def restart_worker(self, source):
        self.worker_login[source] = self.login(source)
        for subtask in self.subtasks(source):
            subtask.build()

    def writes(self, method=None, path=""):
        found = (c for c in self.calls if c.method != "GET" and method in (None, c.method))
        return [call for call in found if re.match(path, call.path)]

    async def _serve(self, request):
        body = await request.json() if request.can_read_body else None
        call = Call(request.method, request.match_info["path"], dict(request.query), body)
        self.calls.append(call)
        if fault := invalid(call):
            self.breaches.append(f"{call.method} {call.path}: {fault}")
            return web.json_response({"error": fault}, status=400)
        for hook in list(self.hooks):
            # Shielded, since DM carries on when its client has hung up.
            response = await asyncio.shield(hook(call, lambda: self._handle(call)))
            if response is not None:
                return response
        return self._handle(call)

    def _handle(self, call):
        kind, name, verb = [*call.path.split("/"), None, None][:3]
        handler = "_".join(filter(None, (call.method.lower(), kind.replace(".", "_"), verb)))
        try:
            status, answer = getattr(self, handler)(name, call)
        except DmError as error:
            return refusal(error.code, error.message)
        return web.json_response(answer, status=status) if answer else web.Response(status=status)

    def get_dm_json(self, _, call):
        names = ["task-name", "force", *["keep_meta"] * (self.version == "master")]
        delete = {"parameters": [{"name": name} for name in names]}
        return 200, {"paths": {"/api/v1/tasks/{task-name}": {"delete": delete}}}

    def get_cluster(self, what, call):
        if what == "info":
            return 200, {"cluster_id": self.id}
        busy = self.bound.values()
        data = [{"name": w, "bound_stage": "bound" if w in busy else "free"} for w in self.workers]
        return 200, {"total": len(data), "data": data}

    def post_sources(self, _, call):
        source = call.body["source"]
        name = source["source_name"]
        self._connect(source)
        if len(name) > 32:
            raise DmError(40037, "too long source-id")
        if name in self.sources:
            raise DmError(46007, f"source config with ID {name} already exists")
        self.sources[name] = source
        self.bind()
        return 201, source

    def bind(self):
        free = [worker for worker in self.workers if worker not in self.bound.values()]
        for name, worker in zip(self.sources.keys() - self.bound.keys(), free, strict=False):
            self.bound[name], self.worker_login[name] = worker, self.login(name)

    def get_sources(self, name, call):
        if name not in self.sources:
            return 404, None
        source = self.sources[name] | {"password": "******"}
        if call.query.get("with_status"):
            source["task_name_list"] = [subtask.task for subtask in self.subtasks(name)]
        return 200, source

    def put_sources(self, name, call):
        self._connect(call.body["source"])
        if any(subtask.expected == "Running" for subtask in self.subtasks(name)):
            raise DmError(
                46025, "source can only update when not enable relay and no running tasks"
            )
        self._note_running(self.subtasks(name), f"source {name}")
        self.sources[name] = call.body["source"]
        return 200, call.body["source"]

    def post_sources_disable(self, name, call):
        self.sources[name]["enable"] = False
        for subtask in self.subtasks(name):
            subtask.expect("Stopped")
        return 200, None

    def post_sources_transfer(self, name, call):
        if call.body["worker_name"] in self.bound.values():
            raise DmError(46006, "invalid stage transformation")
        self.bound[name] = call.body["worker_name"]
        self.restart_worker(name)
        return 200, None

    def delete_sources(self, name, call):
        if name not in self.sources:
            raise DmError(46008, f"source config with ID {name} not exists")
        if self.subtasks(name) and not call.query.get("force"):
            raise DmError(46010, "source has tasks")
        for subtask in self.subtasks(name):
            self.tasks[subtask.task].pop(name).close()
        self.tasks = {task: subtasks for task, subtasks in self.tasks.items() if subtasks}
        del self.sources[name]
        self.bound.pop(name, None)
        self.bind()
        return 204, None

    def post_tasks(self, _, call):
        name, shares = call.body["task"]["name"], self._precheck(call.body["task"])
        new = [source for source in shares if source not in self.tasks.get(name, ())]
        if not new:
            raise DmError(46014, f"subtasks with name {name} already exist")
        if unbound := [source for source in new if source not in self.bound]:
            raise DmError(46009, f"sources {unbound} have not bound")
        for source in new:
            self.tasks.setdefault(name, {})[source] = Subtask(self, name, source, shares[source])
        return 201, {"task": call.body["task"], "check_result": "passed"}

    def put_tasks(self, _, call):
        name, shares = call.body["task"]["name"], self._precheck(call.body["task"])
        subtasks = self._task(name)
        if shares.keys() - subtasks.keys():
            raise DmError(46034, "subtask does not exist")
        if subtasks[next(iter(shares))].expected == "Running":
            raise DmError(46035, "subtask can only update when no running tasks")
        for source, share in shares.items():
            subtask = subtasks[source]
            if subtask.unit != "Sync":
                raise DmError(46035, f"[code=40081] current unit is {subtask.unit}")
            if subtask.sync.get("unresolved_groups"):
                raise DmError(46035, "[code=36058] in sharding merge")
            if _fixed(share) != _fixed(subtask.loaded):
                raise DmError(46035, "[code=40081] some fields should not be changed")
        self._note_running(subtasks.values(), f"task {name}")
        for source, share in shares.items():
            subtasks[source].stored = share
        return 200, {"task": call.body["task"], "check_result": "passed"}

    def get_tasks(self, name, call):
        shares = [subtask.stored for subtask in reversed(self._task(name).values())]
        task = copy.deepcopy(shares[0])
        conf, filters, rules = task["source_config"], {}, []
        full = conf["full_migrate_conf"]
        task["on_duplicate"] = full.pop("on_duplicate_logical")
        conf["source_conf"] = []
        if self.version != "master":
            task["target_config"].pop("security", None)
        for share in shares:
            (start,) = share["source_config"]["source_conf"]
            blank = (
                {"binlog_name": "", "binlog_pos": 0, "binlog_gtid": ""} if len(start) > 1 else {}
            )
            conf["source_conf"].append(blank | start)
            used = [f for r in share["table_migrate_rule"] for f in r.get("binlog_filter_rule", ())]
            own = {f"{start['source_name']}-filter-rule-{n}": f for n, f in enumerate(used)}
            filters |= own
            for rule in sorted(share["table_migrate_rule"], key=lambda rule: "target" not in rule):
                rules.append(rule | ({"binlog_filter_rule": list(own)} if own else {}))
        task["table_migrate_rule"] = rules
        return 200, task | ({"binlog_filter_rule": filters} if filters else {})

    def get_tasks_status(self, name, call):
        data = [
            s.status() for s in reversed(self.tasks.get(name, {}).values()) if s.entry is not None
        ]
        return 200, {"total": len(data), "data": data}

    def post_tasks_start(self, name, call):
        subtasks = self._listed(name, call, 46008)
        for subtask in subtasks:
            start = subtask.stored["source_config"]["source_conf"][0]
            positionless = subtask.stored["task_mode"] == "incremental" and len(start) == 1
            if positionless and "start_time" not in call.body:
                raise DmError(20022, "no start position")
            if not self.sources[subtask.source]["enable"]:
                raise DmError(38058, f"source: {subtask.source} is not enabled")
        if call.body.get("start_time") or call.body.get("remove_meta"):
            self.breaches.append(f"{name} was rewound")
        for subtask in subtasks:
            subtask.expect("Running")
        return 200, None

    def post_tasks_stop(self, name, call):
        for subtask in self._listed(name, call, 46016):
            subtask.expect("Stopped")
        return 200, None

    def delete_tasks(self, name, call):
        subtasks = self._task(name).values()
        if not call.query.get("force") and any(s.expected == "Running" for s in subtasks):
            raise DmError(49001, f"task {name} have running subtasks")
        if self.target_requires_tls and self.version != "master":
            raise DmError(10001, "Error 3159 (HY000): Connections using insecure transport")
        for subtask in subtasks:
            subtask.close()
            if not (call.query.get("keep_meta") == "true" and self.version == "master"):
                self.checkpoints.pop(subtask.key, None)
        del self.tasks[name]
        return 204, None

    def dmctl_stop_task(self, name):
        """It removes the task, and leaves the target alone."""
        for subtask in self.tasks.pop(name).values():
            subtask.close()

    def _task(self, name):
        if name not in self.tasks:
            raise DmError(46018, f"task with name {name} not exist")
        return self.tasks[name]

    def _listed(self, name, call, code):
        subtasks = self.tasks.get(name, {})
        listed = call.body.get("source_name_list") or list(subtasks)
        if any(source not in subtasks for source in listed):
            raise DmError(code, "not exist")
        return [subtasks[source] for source in listed]

    def _connect(self, source):
        if source["password"].startswith("wrong"):
            raise DmError(10001, f"Access denied; dsn {source['user']}:{source['password']}@tcp")
        if source["enable_gtid"] and not self.gtid:
            raise DmError(26007, "has GTID_MODE = OFF instead of ON")

    def _note_running(self, subtasks, what):
        for subtask in subtasks:
            if subtask.stage not in ("Paused", "Stopped", "Finished"):
                self.breaches.append(
                    f"{what} was updated while {subtask.source} was {subtask.stage}"
                )

    def _precheck(self, task):
        """Returns each source's share of the task, with the defaults filled in."""
        if self.version != "master" and any(f'"{k}"' in json.dumps(task) for k in MASTER_ONLY):
            self.breaches.append("sent a field that this version would ignore")
        if self.precheck_error:
            raise DmError(26005, self.precheck_error)
        conf, named, shares = task["source_config"], task.get("binlog_filter_rule", {}), {}
        old = self.version == "7.5" and "full_migrate_conf" in conf
        full = {"export_threads": 4, "import_threads": 16}
        full |= {"on_duplicate_logical": task["on_duplicate"] if old else "replace"}
        for start in conf["source_conf"]:
            source = start["source_name"]
            if source not in self.sources:
                raise DmError(46008, f"source config with ID {source} not exists")
            checked = "meta_position" not in task.get("ignore_checking_items", ())
            if checked and start.get("binlog_name") in self.purged:
                raise DmError(26005, "meta position check failed")
            shares[source] = {
                "meta_schema": "dm_meta" if self.version == "7.5" else "dm-meta",
                **{key: value for key, value in task.items() if key != "binlog_filter_rule"},
                "table_migrate_rule": [
                    _with_filters(rule, named)
                    for rule in task["table_migrate_rule"]
                    if rule["source"]["source_name"] == source
                ],
                "source_config": {
                    "full_migrate_conf": full | conf.get("full_migrate_conf", {}),
                    "incr_migrate_conf": {"repl_threads": 16, "repl_batch": 100}
                    | conf.get("incr_migrate_conf", {}),
                    "source_conf": [start],
                },
            }
        return shares


def refusal(code, message):
    said = f"[code={code}:class=dm:scope=internal:level=high], Message: {message}"
    return web.json_response({"error_code": code, "error_msg": said}, status=400)


def _with_filters(rule, named):
    names = rule.get("binlog_filter_rule")
    return rule | {"binlog_filter_rule": [named[name] for name in names]} if names else rule


def _fixed(share):
    share = copy.deepcopy(share)
    del share["table_migrate_rule"], share["source_config"]["incr_migrate_conf"]
    del share["target_config"]["password"], share["on_duplicate"]
    return share


@functools.cache
def openapi():
    """DM's schema is not ours to ship, so requests are validated only where a copy is at hand."""
    beside = Path(__file__).parents[3] / "shared" / "tidb-dm" / "openapi.yaml"
    file = Path(os.environ.get("DM_OPENAPI", beside))
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return _strict(yaml.load(file.read_text(), loader)) if file.exists() else None


def _strict(node):
    """DM ignores a field that it does not know, which would hide a misspelling."""
    if isinstance(node, dict):
        node = {key: _strict(value) for key, value in node.items()}
        if "properties" in node:
            node.setdefault("additionalProperties", False)
    return node


def invalid(call):
    if not (spec := openapi()):
        return None
    import jsonschema

    url = f"/api/v1/{call.path}"
    paths = (p for p in spec["paths"] if re.fullmatch(re.sub(r"\{.*?\}", "[^/]+", p), url))
    operation = spec["paths"].get(next(paths, None), {}).get(call.method.lower())
    if operation is None:
        return "no such operation"
    if unknown := call.query.keys() - {p["name"] for p in operation.get("parameters", ())}:
        return f"unknown parameters {unknown}"
    if "requestBody" not in operation:
        return None
    schema = operation["requestBody"]["content"]["application/json"]["schema"]
    validator = jsonschema.Draft4Validator(schema | {"components": spec["components"]})
    return next((error.message for error in validator.iter_errors(call.body)), None)
