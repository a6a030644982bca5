"""One attempt at a subtask: fence the earlier owners, then load and sync until told to stop."""

import time

from dm_operator.api.routing import Router
from dm_operator.api.status import Unit
from dm_operator.api.task import Mode
from dm_operator.ledger import fence, schema
from dm_operator.ledger.catalog import Catalog
from dm_operator.ledger.records import MAIN, Selection, SubtaskKey, TaskRecord
from dm_operator.ledger.session import Session
from dm_operator.mysql.inspect import server_facts
from dm_operator.problem import Problem
from dm_operator.replication import lanes
from dm_operator.replication.attempt import Attempt
from dm_operator.replication.connections import Halted, Links
from dm_operator.replication.contract import Host, Job
from dm_operator.replication.idle_connections import Spares
from dm_operator.replication.progress import Meter
from dm_operator.replication.schedule import Schedule
from dm_operator.replication.start.adopt import adopt
from dm_operator.replication.start.tables import settle_tables


class Replicator:
    """`replicate` for the attempts of one process, which hand their connections on."""

    def __init__(self) -> None:
        self._spares = Spares()

    def __call__(self, job: Job, host: Host) -> bool:
        return replicate(job, host, self._spares)


def replicate(job: Job, host: Host, spares: Spares | None = None) -> bool:
    """Return True when a Full task has finished, and False once stopped. Raises `Problem`."""
    links = Links(job, host, spares)
    try:
        with links.guarded():
            _run(job, host, links)
    except (Halted, Problem) as error:
        if not host.stop.is_set():
            raise links.failure or error from None
        if links.cut_a_write:
            # The target may not have noticed yet, and could still finish that statement.
            namespace, name = job.config.namespace, job.config.name
            fence.fence(
                job.target, namespace=namespace, name=name, source=job.source_name, owns=host.owns
            )
        return False
    return True


def _run(job: Job, host: Host, links: Links) -> None:
    config = job.config
    key = SubtaskKey(config.namespace, config.name, job.source_name)
    with links.target() as target:
        session = Session(target, key, owns=host.owns, waiting=links.check)
        schema.ensure(target)
        fence.require_lease(host.owns)
        fence.evict(target, [key], fence.ALL_SEATS)
        session.sit(fence.STARTING_SEAT)
        task = adopt(session, job, host)
        epoch = session.take_over()
        catalog = Catalog(target, key)
        if _has_finished(task, catalog):
            meter = Meter(host, catalog, source_time=time.time(), reload_serial=task.reload_serial)
            meter.prove(*Unit)
            meter.publish()
            return
        with links.first_source() as source:
            facts = server_facts(source)
            now = float(source.value("SELECT UNIX_TIMESTAMP(NOW(6))"))
            attempt = Attempt(
                config=config,
                key=key,
                epoch=epoch,
                host=host,
                links=links,
                router=Router(config, job.source_name),
                catalog=catalog,
                meter=Meter(host, catalog, source_time=now, reload_serial=task.reload_serial),
                source_facts=facts,
            )
            settle_tables(attempt, session, source, task)
        with attempt.meter.publishing():
            Schedule(attempt, session).run()


def _has_finished(task: TaskRecord, catalog: Catalog) -> bool:
    """By the target alone, since the source of a finished copy is often shut down."""
    subtask = catalog.subtask
    return (
        task.config.mode is Mode.FULL
        and subtask.selection == Selection.of(task.config)
        and subtask.reload_serial == task.reload_serial
        and catalog.lanes.keys() == {MAIN}
        and catalog.lanes[MAIN].position is not None
        and not lanes.loading(catalog.tables)
    )
