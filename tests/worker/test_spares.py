"""What one attempt hands on to the next, and what it must not."""

import contextlib
import threading
from types import SimpleNamespace

import pytest

from dm_operator.api.task import Throttle
from dm_operator.mysql.inspect import server_facts
from dm_operator.replication.connections import Connections
from dm_operator.replication.idle_connections import IdleConnections
from tests.support.waiting import eventually


@pytest.fixture
def attempt(source, target, monkeypatch):
    """Yields an attempt's target session and source connection, and then stops it."""
    monkeypatch.setattr("dm_operator.replication.idle_connections.KEEP_SECONDS", 600)
    idle = IdleConnections()
    with source.connect() as connection:
        its_uuid = server_facts(connection).uuid

    @contextlib.contextmanager
    def run(*, user="dm", uuid=its_uuid, stopped=True):
        job = SimpleNamespace(source=source.endpoint(user), target=target.endpoint(user))
        host = SimpleNamespace(stop=threading.Event(), throttle=Throttle)
        connections = Connections(job, host, idle)
        with (
            connections.guarded(),
            connections.target() as down,
            connections.asking_source(uuid) as up,
        ):
            yield down, up
            if stopped:
                host.stop.set()

    yield run
    with run(stopped=False):
        pass


def test_a_stop_keeps_the_source_connection_and_never_the_targets(attempt):
    with attempt() as (old_down, old_up):
        pass
    assert not old_down.raw.open
    with attempt() as (down, up):
        assert up is old_up
        assert down is not old_down


def test_nothing_is_kept_of_an_attempt_that_ended_unasked(attempt):
    with attempt(stopped=False) as first:
        pass
    with attempt() as second:
        assert not {*first} & {*second}


def test_a_spare_that_was_lost_is_replaced(attempt):
    with attempt() as first:
        pass
    for connection in first:
        connection.cut()
    with attempt() as second:
        assert [connection.value("SELECT 1") for connection in second] == [1, 1]


def test_a_spare_is_not_used_once_its_address_leads_to_another_source(attempt):
    with attempt() as (_, first):
        pass
    with attempt(uuid="that of the server which answers there now") as (_, second):
        assert second is not first


def test_a_spare_serves_no_other_account_and_is_soon_closed(attempt, monkeypatch):
    monkeypatch.setattr("dm_operator.replication.idle_connections.KEEP_SECONDS", 0.5)
    with attempt(user="root") as first:
        pass
    with attempt() as second:
        assert not {*first} & {*second}
    eventually(lambda: [connection.raw.open for connection in first], equals=[False, False])
