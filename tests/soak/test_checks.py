"""The checks that no sabotage exercises can fail too."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.soak import bank
from tests.soak.usage import grew
from tests.support.waiting import eventually


def test_a_leak_is_told_from_a_coming_and_going():
    assert grew([10, 14, 11, 17, 14, 20, 17, 23, 20], slack=2)
    assert not grew([10, 14, 11, 30, 10, 14, 11, 30, 14], slack=2)


def test_the_reader_sees_half_a_transfer(target):
    reader, stop = bank.Reader(target), threading.Event()
    with target.connect() as session, ThreadPoolExecutor() as pool:
        session.execute("CREATE DATABASE bank")
        try:
            bank.create(target, "one")
            reading = pool.submit(reader.work, stop)
            eventually(lambda: reader.states)
            assert reader.torn == []
            session.execute("UPDATE bank.accounts SET amount = -5 WHERE id = 1")
            assert eventually(lambda: reader.torn) == [[("one", -5, 5)]]
        finally:
            stop.set()
            pool.shutdown()
            session.execute("DROP DATABASE bank")
    reading.result()
