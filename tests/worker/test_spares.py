"""What one attempt hands on to the next, and what it must not."""

import contextlib
import threading
from types import SimpleNamespace

import pytest

from dm_operator.mysql.inspect import server_facts
from dm_operator.worker.links import Links
from dm_operator.worker.spares import Spares
from tests.support.waiting import eventually


@pytest.fixture
def attempt(source, target, monkeypatch):
    """Yields an attempt's target session and source connection, and then stops it."""
    monkeypatch.setattr("dm_operator.worker.spares.KEEP_SECONDS", 600)
    spares = Spares()
    with source.connect() as connection:
        its_uuid = server_facts(connection).uuid

    @contextlib.contextmanager
    def run(*, user="dm", uuid=its_uuid, stopped=True):
        job = SimpleNamespace(source=source.endpoint(user), target=target.endpoint(user))
        host = SimpleNamespace(stop=threading.Event())
        links = Links(job, host, spares)
        with links.guarded(), links.main_target() as down, links.asking_source(uuid) as up:
            yield down, up
            if stopped:
                host.stop.set()

    yield run
    with run(stopped=False):
        pass


def test_a_kept_session_has_rolled_back_and_left_its_seat(attempt, target, unique):
    with target.connect() as other:
        other.execute(f"CREATE DATABASE {unique}")
        other.execute(f"CREATE TABLE {unique}.t (id INT PRIMARY KEY)")
        with attempt() as first:
            first[0].value("SELECT GET_LOCK(%s, 0)", [unique])
            first[0].execute("BEGIN")
            first[0].execute(f"INSERT INTO {unique}.t VALUES (1)")
        assert other.value("SELECT IS_FREE_LOCK(%s)", [unique]) == 1
        assert other.rows(f"SELECT * FROM {unique}.t FOR UPDATE NOWAIT") == []
    with attempt() as second:
        assert second == first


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
    monkeypatch.setattr("dm_operator.worker.spares.KEEP_SECONDS", 0.5)
    with attempt(user="root") as first:
        pass
    with attempt() as second:
        assert not {*first} & {*second}
    eventually(lambda: [connection.raw.open for connection in first], equals=[False, False])
