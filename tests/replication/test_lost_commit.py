"""A COMMIT whose reply is lost may have changed the ledger behind its readers' backs."""

import dataclasses

import pytest

from dm_operator.ledger.catalog import Catalog, Edit
from dm_operator.ledger.fence import FIRST_LOAD_SLOT
from dm_operator.ledger.records import SubtaskKey
from dm_operator.ledger.session import Session
from dm_operator.mysql.connection import Connection, SqlError
from tests.support.proxy import Proxy


def test_no_other_thread_overwrites_what_it_may_have_recorded(task):
    task.create("t", 3)
    task.start().synced().stop()
    key, direct = SubtaskKey(task.config().namespace, task.name, "one"), task.target.endpoint("dm")
    with (
        Proxy(direct.port) as proxy,
        Connection(direct, "target") as sound,
        Connection(dataclasses.replace(direct, port=proxy.port), "target") as doomed,
    ):

        def lose_the_next_reply():
            proxy.cut_after(0)
            return True

        other = Session(sound, key, owns=lambda: True, waiting=lambda: None)
        other.take_over()
        first = Session(doomed, key, owns=lose_the_next_reply, waiting=lambda: None)
        first.take_slot(FIRST_LOAD_SLOT)
        first.epoch = other.epoch
        catalog = Catalog(sound, key)
        [(name, stale)] = catalog.tables.items()
        newer = stale.but(changes=stale.changes + 1)

        with pytest.raises(SqlError):
            catalog.commit(first, Edit(tables={name: newer}))
        with pytest.raises(SqlError):
            catalog.commit(other, Edit(tables={name: stale}))
        assert Catalog(sound, key).tables == {name: newer}
