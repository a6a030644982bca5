"""The precheck: what would go wrong under a config, and what it would copy."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from dm_operator.api.changes import refusal
from dm_operator.api.config import TaskConfig
from dm_operator.api.routing import Router
from dm_operator.api.task import Mode
from dm_operator.ledger import schema
from dm_operator.ledger.identity import blaming_start, check_resumable, check_start, start_position
from dm_operator.ledger.records import Phase, TableRecord, Tables, edited
from dm_operator.ledger.tables import CHECKPOINTS, SUBTASKS, TARGET_TABLES, TASKS
from dm_operator.mysql import inspect
from dm_operator.mysql.binlog.problems import Rewound
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.connection import Connection, Endpoint
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Position
from dm_operator.mysql.schema import parse_create_table
from dm_operator.precheck import servers
from dm_operator.precheck.scope import changed_sources, serial
from dm_operator.problem import Problem
from dm_operator.replication.checks import check_source
from dm_operator.replication.checks.scene import Scene
from dm_operator.replication.tables import admission, foreign_keys, selection
from dm_operator.replication.tables.mapping import TableMapping
from dm_operator.replication.tables.tracked import helper_for
from dm_operator.replication.tables.upgrade import upgraded_task_tables

_ANSWER_SECONDS = 20

Routes = dict[TableName, TableName]


@dataclass(frozen=True, kw_only=True)
class Findings:
    backfill: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def precheck(
    new: TaskConfig,
    old: TaskConfig | None,
    *,
    target: Endpoint,
    sources: Mapping[str, Endpoint],
    task_exists: Callable[[str, str], bool],
) -> Findings:
    """Raises `Problem`. `sources` need hold only the `changed_sources`."""
    with _connect(target, "target") as connection:
        check = _Check(new, connection, task_exists)
        check.history(old)
        for name in changed_sources(new, old):
            with (
                _about(name),
                _connect(sources[name], "source") as source,
            ):
                check.source(name, source)
        check.reload()
    return Findings(backfill=tuple(check.backfill), warnings=tuple(check.warnings))


@contextlib.contextmanager
def _connect(endpoint: Endpoint, role: str) -> Iterator[Connection]:
    with Connection(endpoint, role, timeout=_ANSWER_SECONDS) as connection:
        connection.execute(f"SET {inspect.SETTINGS}")
        yield connection


@contextlib.contextmanager
def _about(source: str) -> Iterator[None]:
    try:
        yield
    except Problem as problem:
        raise Problem(problem.reason, f"source {source}: {problem}", problem.transient) from None


class _Check:
    def __init__(
        self, config: TaskConfig, target: Connection, task_exists: Callable[[str, str], bool]
    ) -> None:
        self._config = config
        self._target = target
        self._task_exists = task_exists
        self._task = (config.namespace, config.name)
        self._facts = servers.check_target(target)
        has_ledger = schema.stored_format(target) > 0
        self._stored = TASKS.get(target, self._task) if has_ledger else None
        self._tables = upgraded_task_tables(target, *self._task) if has_ledger else {}
        self._has_ledger = has_ledger
        self._reloading = self._stored is not None and serial(config) > self._stored.reload_serial
        self._targets: set[TableName] = set()
        self.backfill: list[str] = []
        self.warnings: list[str] = []

    def history(self, old: TaskConfig | None) -> None:
        """The target remembers a task that Kubernetes has forgotten, and the other way round."""
        config = self._config
        if self._stored:
            if problem := refusal(self._stored.config, config, unproven=config.source_names):
                raise problem
            for each in config.sources:
                started = SUBTASKS.get(self._target, (*self._task, each.name))
                check_start(each.name, started, each.start_from)
            for source in self._tables.keys() & config.source_names:
                router = Router(config, source)
                selection.check_parents_stay(self._tables[source], router)
        elif old and (old.target.host, old.target.port) != (config.target.host, config.target.port):
            if serial(config) <= serial(old) or (config.reload and config.reload.tables):
                raise selection.checkpoints_missing(serial(old))
            self._reloading = True

    def source(self, name: str, source: Connection) -> None:
        facts = servers.check_source(source)
        router = Router(self._config, name)
        scene = Scene(source, router, self._facts.uuid)
        check_source(scene)
        known: Tables = self._tables.get(name, {})
        known = edited(known, selection.rerouted(known, router))
        if self._reloading:
            emptied = {
                t for t in selection.written(known) if selection.reloads(self._config.reload, t)
            }
            known = selection.reloaded(known, emptied)
        listed = (table for table in scene.tables if not helper_for(table, known))
        routes = selection.selected(listed, router)
        if not routes:
            self.warnings.append(f"source {name}: spec.tables selects none of its tables yet")
        new = {n: target for n, target in routes.items() if n not in known or not known[n].tracked}
        started = self._stored is not None and SUBTASKS.get(self._target, (*self._task, name))
        copies = self._config.mode is not Mode.INCREMENTAL or started or self._reloading

        self._check_routes(routes)
        for table in new:
            self._check_new(source, router, table, routes, known, copies=bool(copies))
        if copies and self._stored:
            self.backfill += [f"{name}: {table} to {target}" for table, target in new.items()]
        start_from = self._config.source(name).start_from
        if started and any(record.tracked for record in known.values()):
            same = facts.uuid == started.server_uuid
            if started.rewound == facts.uuid:
                raise Rewound(next(iter(self._checkpoints(name)), "its checkpoint"))
            self._check_positions(source, self._checkpoints(name), same_server=same)
        elif start_from and not copies:
            with blaming_start(start := start_position(start_from)):
                self._check_positions(source, [start], same_server=True)

    def reload(self) -> None:
        config = self._config
        if not (self._reloading and config.reload):
            return
        written = self._targets | {
            record.target
            for source, tables in self._tables.items()
            for record in tables.values()
            if source in config.source_names and record.phase is not Phase.RELEASED
        }
        for table in config.reload.tables or ():
            if (name := TableName(table.schema_, table.table)) not in written:
                raise Problem(
                    "InvalidSpec",
                    f"reload.tables names {name}, which this task does not write. "
                    "Name tables as they are called on the target.",
                )
        for source in self._tables.keys() & config.source_names:
            known = self._tables[source]
            routed = edited(known, selection.rerouted(known, Router(config, source)))
            selection.check_reload(config.reload, routed)
        self.backfill += [
            f"reload {t}" for t in sorted(written) if selection.reloads(config.reload, t)
        ]

    def _checkpoints(self, name: str) -> list[Position]:
        if self._config.mode is Mode.FULL:
            return []
        lanes = CHECKPOINTS.under(self._target, (*self._task, name)).values()
        return [lane.position for lane in lanes if lane.position]

    def _check_positions(
        self, source: Connection, positions: list[Position], *, same_server: bool
    ) -> None:
        check_resumable(positions, now=current_position(source), same_server=same_server)
        if positions:
            servers.check_available(source, positions[0])

    def _check_routes(self, routes: Routes) -> None:
        targets = set(routes.values())
        servers.check_writable(self._target, targets)
        for target in sorted(targets):
            claim = TARGET_TABLES.get(self._target, target) if self._has_ledger else None
            foreign = claim and not claim.released and not claim.held_by(*self._task)
            if claim and foreign and self._task_exists(claim.namespace, claim.name):
                raise selection.target_taken(target, claim.namespace, claim.name)
        self._targets |= targets
        if self._facts.lower_case_names:
            _check_case(self._targets)

    def _check_new(
        self,
        source: Connection,
        router: Router,
        name: TableName,
        routes: Routes,
        known: Tables,
        *,
        copies: bool,
    ) -> None:
        """What the worker would find when it admits the table."""
        target, text = routes[name], inspect.definition(source, name)
        if name in known and target in known[name].left and inspect.has_rows(self._target, target):
            raise selection.stale_rows(name, target)
        if text is None:
            return
        table = parse_create_table(text)
        keys = table.foreign_keys_in(name.schema)
        selection.check_source_table(name, table, keys, routes)
        selection.check_not_leftover(name, router)
        existing = inspect.definition(self._target, target)
        if existing is None:
            admission.check_creatable(name, table, target)
            return
        if self._has_ledger:  # which the check needs; the worker makes it before any row
            admission.check_no_triggers(self._target, target)
        claimed = self._has_ledger and TARGET_TABLES.get(self._target, target)
        if claimed or not copies or router.fans_in(name):
            return  # the task may yet alter it, or it stands at an earlier position
        record = TableRecord(phase=Phase.COPYING, target=target, definition=text)
        on_target = parse_create_table(existing)
        TableMapping.of(name, record, on_target).check()
        its = on_target.foreign_keys_in(target.schema)
        foreign_keys.check_cascades_kept(name, keys, target, its, router.route)
        emptied = self._reloading and selection.reloads(self._config.reload, target)
        if not emptied and inspect.has_rows(self._target, target):
            admission.check_keyed(name, record, existing)


def _check_case(targets: set[TableName]) -> None:
    spellings: dict[str, TableName] = {}
    for target in sorted(targets):
        if (other := spellings.setdefault(target.sql.lower(), target)) != target:
            raise admission.same_but_for_case(other, target)
