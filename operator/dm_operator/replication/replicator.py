"""One attempt at a subtask: fence the earlier owners, then load and sync until told to stop."""

import contextlib
import time
from collections import deque
from collections.abc import Iterator

from dm_operator.api.routing import Router
from dm_operator.api.status import Unit
from dm_operator.api.task import Mode
from dm_operator.ledger import fence, schema
from dm_operator.ledger.catalog import Catalog, Edit
from dm_operator.ledger.cutovers import check_not_switched
from dm_operator.ledger.records import MAIN, SubtaskKey, TaskRecord
from dm_operator.ledger.session import Session
from dm_operator.mysql.binlog.problems import Rewound
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.inspect import ServerFacts, server_facts, takes_as_typed
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from dm_operator.replication import lanes
from dm_operator.replication.apply.applier import Applier
from dm_operator.replication.apply.committer import Committer
from dm_operator.replication.checks import check_source
from dm_operator.replication.checks.scene import Scene
from dm_operator.replication.connections import AttemptEnded, Connections
from dm_operator.replication.contract import Host, Job
from dm_operator.replication.copy.loader import Loader
from dm_operator.replication.ddl.execute import Executor
from dm_operator.replication.ddl.observe import Observer
from dm_operator.replication.ddl.scratch import Answers, ScratchTable
from dm_operator.replication.ddl.translator import Translator
from dm_operator.replication.definitions import Definitions
from dm_operator.replication.doubts import Compromised
from dm_operator.replication.follower import Follow, Follower
from dm_operator.replication.idle_connections import IdleConnections
from dm_operator.replication.merge.parking import Parking
from dm_operator.replication.merge.shards import Shards
from dm_operator.replication.merge.state import Merges
from dm_operator.replication.notices import once_each
from dm_operator.replication.overrides import Overrides
from dm_operator.replication.patrol import Patrol
from dm_operator.replication.progress import ProgressTracker
from dm_operator.replication.schedule import Schedule
from dm_operator.replication.start.adopt import adopt
from dm_operator.replication.start.tables import settle_tables
from dm_operator.replication.stream.lag import LagProbe
from dm_operator.replication.stream.source_session import SourceSession
from dm_operator.replication.stream.trail import Trail
from dm_operator.replication.stream.transactions import TransactionStream
from dm_operator.replication.tables.open_lane import OpenLane
from dm_operator.replication.tables.targets import Targets
from dm_operator.replication.tables.upgrade import upgrades
from dm_operator.replication.verify.auditor import Auditor, recheck


class Replicator:
    """`replicate` for the attempts of one process, which hand their connections on."""

    def __init__(self) -> None:
        self._idle = IdleConnections()

    def __call__(self, job: Job, host: Host) -> bool:
        return replicate(job, host, self._idle)


def replicate(job: Job, host: Host, idle: IdleConnections | None = None) -> bool:
    """Return True when a Full task has finished, and False once stopped. Raises `Problem`."""
    connections = Connections(job, host, idle)
    try:
        with connections.guarded():
            _run(job, host, connections)
    except (AttemptEnded, Problem) as error:
        if not host.stop.is_set():
            raise connections.failure or error from None
        if connections.cut_a_write:
            # The target may not have noticed yet, and could still finish that statement.
            namespace, name = job.config.namespace, job.config.name
            fence.fence(
                job.target, namespace=namespace, name=name, source=job.source_name, owns=host.owns
            )
        return False
    return True


def _run(job: Job, host: Host, connections: Connections) -> None:
    config = job.config
    key = SubtaskKey(config.namespace, config.name, job.source_name)
    with connections.target() as target:
        session = Session(target, key, owns=host.owns, waiting=connections.check)
        schema.ensure(target)
        fence.require_lease(host.owns)
        fence.evict(target, [key], fence.ALL_SLOTS)
        session.take_slot(fence.STARTING_SLOT)
        check_not_switched(target, config.namespace, config.name)
        task = adopt(session, job, host)
        session.take_over()
        catalog = Catalog(target, key)
        if upgraded := upgrades(target, key, catalog.tables):
            catalog.commit(session, Edit(tables=upgraded))
        serial = task.reload_serial
        if _has_finished(task, catalog, key.source):
            progress = ProgressTracker(
                host, catalog, connections.throttler, source_time=time.time(), reload_serial=serial
            )
            progress.prove(*Unit)
            progress.publish()
            return
        try:
            _work(job, host, connections, session, catalog, task)
        except (AttemptEnded, Problem) as error:
            _remember(connections.failure or error, session, catalog)
            raise


def _work(
    job: Job,
    host: Host,
    connections: Connections,
    session: Session,
    catalog: Catalog,
    task: TaskRecord,
) -> None:
    config = job.config
    targets = Targets(
        catalog=catalog,
        router=Router(config, job.source_name),
        shard_mode=config.shard_mode,
        task_exists=host.task_exists,
        notify=once_each(host.notice),
        connect=connections.target,
    )
    with connections.first_source() as source:
        facts = server_facts(source)
        now = float(source.value("SELECT UNIX_TIMESTAMP(NOW(6))"))
        progress = ProgressTracker(
            host, catalog, connections.throttler, source_time=now, reload_serial=task.reload_serial
        )
        scene = Scene(source, targets.router, session.target.uuid)
        check_source(scene)
        if not catalog.tables:  # later the patrol counts them, which keeps an edit quick
            progress.not_copied = scene.not_copied
        settle_tables(session, source, facts, task.but(config=config), targets, connections.source)
    for name, record in catalog.tables.items():
        if record.tracked and record.target in catalog.troubles:
            with targets.claimed(session, record.target) as table:
                table.survey()
                targets.check_cascades(table, name, record)
    recheck(session, catalog, following=config.mode is not Mode.FULL)
    merges = Merges(config, host)
    shards = Shards(merges)
    loader = Loader(
        catalog=catalog,
        connections=connections,
        progress=progress,
        targets=targets,
        shards=shards,
        follow=_followers(host, facts, connections, progress, targets, shards),
    )
    _keep_going(host, session, loader, Parking(session, catalog, targets, merges))


def _keep_going(host: Host, session: Session, loader: Loader, parking: Parking) -> None:
    catalog, connections, progress = loader.catalog, loader.connections, loader.progress
    definitions = Definitions(session, loader)
    patrol, threads = Patrol(session, loader, definitions), contextlib.ExitStack()

    def start_threads() -> None:
        threads.enter_context(progress.publishing())
        threads.enter_context(Auditor(connections.job, host, catalog, connections).running())
        threads.enter_context(patrol.running())

    def suspend(source: Connection) -> None:
        threads.close()
        connections.check()
        connections.job = host.suspension.wait() or connections.job
        connections.check()
        # A new config is Ready only under assumptions that were checked for it.
        check_source(Scene(source, loader.targets.router, session.target.uuid))
        loader.targets.check_triggers_again()
        catalog.expire()
        progress.start_over()
        start_threads()

    with threads:
        start_threads()
        Schedule(session, loader, parking, definitions, host.suspension).run(suspend)


def _remember(error: BaseException, session: Session, catalog: Catalog) -> None:
    """What a stop has shown must outlast it, since the next attempt may not see it again."""
    if isinstance(error, Compromised):
        edit = Edit(doubts=error.doubts(catalog.tables))
    elif isinstance(error, Rewound):
        edit = Edit(subtask={"rewound": catalog.subtask.server_uuid})
    else:
        return
    with contextlib.suppress(Problem):
        session.rollback()
        catalog.commit(session, edit)


def _followers(
    host: Host,
    facts: ServerFacts,
    connections: Connections,
    progress: ProgressTracker,
    targets: Targets,
    shards: Shards,
) -> Follow:
    answers: Answers = deque(maxlen=16)
    catalog, check, config = targets.catalog, connections.check, connections.job.config

    def expects_missing(target: TableName) -> bool:
        names = (name for name, record in catalog.tables.items() if record.target == target)
        return any(map(targets.router.skips_rows, names))

    @contextlib.contextmanager
    def follow(session: Session, number: int) -> Iterator[Follower]:
        lane = OpenLane(catalog, targets.router, number)
        committer = Committer(
            session, catalog, check=check, applied=progress.applied, expects_missing=expects_missing
        )
        with connections.asking_source(facts.uuid) as source, contextlib.closing(committer):
            logged = SourceSession(source, facts)
            scratch = (
                ScratchTable(session, logged, answers)
                if takes_as_typed(source, session.target)
                else Translator(logged, session.target.dialect.target)
            )
            observer = Observer(session.target, logged, scratch, len(config.sources) == 1)
            stream = TransactionStream(
                connections.source, source, targets.router.route, host.suspension.bell
            )
            with contextlib.closing(stream):
                yield Follower(
                    stream,
                    Applier(
                        lane,
                        committer,
                        targets,
                        source,
                        lambda: connections.job.config.sync.batch_size,
                        connections.throttler,
                    ),
                    Executor(
                        lane=lane,
                        session=session,
                        observer=observer,
                        targets=targets,
                        shards=shards,
                    ),
                    LagProbe(progress, source, lambda: lane.number == MAIN),
                    Trail(facts.uuid, session.target.uuid, targets.router),
                    Overrides(session.key.source, config.source(session.key.source).overrides),
                    check,
                )

    return follow


def _has_finished(task: TaskRecord, catalog: Catalog, source: str) -> bool:
    """By the target alone, since the source of a finished copy is often shut down."""
    subtask = catalog.subtask
    return (
        task.config.mode is Mode.FULL
        and subtask.has_listed(task.config, source)
        and subtask.reload_serial == task.reload_serial
        and catalog.lanes.keys() == {MAIN}
        and catalog.lanes[MAIN].position is not None
        and not (lanes.loading(catalog.tables) or lanes.in_doubt(catalog))
    )
