"""The source's application does not notice a task, and the task keeps within its limits.

Nothing here is timed. A wait that is too long shows as the server's own lock timeout.
"""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from dm_operator.api.status import Outcome
from dm_operator.api.task import Throttle
from dm_operator.mysql.connection import SqlError
from dm_operator.replication.copy import share
from dm_operator.replication.copy.bulk import BulkWriter
from dm_operator.replication.verify import reader
from tests.replication.test_divergence import verified
from tests.support.waiting import eventually

IMPATIENT = "SET lock_wait_timeout = 1, innodb_lock_wait_timeout = 1"


def running(task, text):
    query = (
        "SELECT id FROM information_schema.processlist WHERE info LIKE %s AND id <> CONNECTION_ID()"
    )
    return [row[0] for row in task.on().rows(query, [f"%{text}%"])]


class Sleepers:
    """Queries that run on the source until the block ends."""

    def __init__(self, task, sql, count=1):
        self._task, self._sql, self._count = task, sql, count

    def __enter__(self):
        self._pool = ThreadPoolExecutor(self._count)
        for _ in range(self._count):
            self._pool.submit(self._sleep)
        eventually(lambda: len(running(self._task, self._sql)), equals=self._count)

    def __exit__(self, *_):
        for session in running(self._task, self._sql):
            self._task.sql(f"KILL {session}")
        self._pool.shutdown()

    def _sleep(self):
        with self._task.sources["one"].connect() as db:
            db.execute(f"USE {self._task.db}")
            db.execute(self._sql)


def write_impatiently(db, number):
    db.execute(IMPATIENT)
    db.execute(f"UPDATE a SET v = '{number}' WHERE id = 1")
    db.execute(f"INSERT INTO unselected VALUES ({number}, '')")


def test_a_long_query_on_a_selected_table_holds_up_neither_the_task_nor_a_write(make_task, unique):
    task = make_task(tables=[{"from": {"schema": unique, "table": "?"}}])
    for table in ("a", "b", "unselected"):
        task.create(table, 100 * (len(table) == 1))
    with Sleepers(task, "SELECT SLEEP(600) FROM a LIMIT 1"), task.writing(write_impatiently):
        task.start().synced()
        assert verified(task).outcome is Outcome.MATCH
    task.assert_equal("a", "b")


def test_a_copy_gives_way_to_ddl(task, monkeypatch):
    """A slow target makes it hold the source's table."""
    monkeypatch.setattr(share, "HELD_BYTES", 1 << 10)
    writing, altered, load = threading.Event(), threading.Event(), BulkWriter.load

    def slowly(*arguments):
        writing.set()
        altered.wait(60)
        return load(*arguments)

    monkeypatch.setattr(BulkWriter, "load", slowly)
    task.sql("CREATE TABLE t (id ENUM('a', 'b', 'c') PRIMARY KEY, v TEXT)")
    task.sql("INSERT INTO t VALUES ('a', REPEAT('x', 900)), ('b', REPEAT('y', 900)), ('c', '')")
    task.start()
    assert writing.wait(60)
    task.sql(IMPATIENT, "ALTER TABLE t ADD c INT")
    altered.set()
    task.assert_equal()


def test_a_comparison_gives_way_to_ddl(task, monkeypatch):
    task.create("t", 3)
    task.start().synced()
    within = reader.Reader._within
    stuck = b" AND NOT IF(IS_USED_LOCK('%b'), SLEEP(600), 0)" % task.db.encode()
    monkeypatch.setattr(reader.Reader, "_within", lambda *given: within(*given) + stuck)
    task.sql(f"DO GET_LOCK('{task.db}', 0)")
    with ThreadPoolExecutor() as pool:
        result = pool.submit(verified, task)
        asleep = "SELECT 1 FROM information_schema.processlist WHERE state = 'User sleep'"
        eventually(lambda: task.on().rows(asleep))
        task.sql("DO RELEASE_ALL_LOCKS()", IMPATIENT, "ALTER TABLE t ADD INDEX (v)")
        assert result.result(60).outcome is Outcome.MATCH


@pytest.mark.full
def test_the_lock_on_a_busy_keyless_table_does_not_queue_behind_a_long_transaction(task, source):
    task.sql("CREATE TABLE t (n INT)")
    user = task.endpoints["one"].user
    task.sql(f"GRANT LOCK TABLES ON {task.db}.* TO {user}")
    stop, locks = threading.Event(), "SHOW GLOBAL STATUS LIKE 'Com_lock_tables'"

    def hammer():
        with source.connect() as db:
            db.execute(IMPATIENT)
            while not stop.is_set():
                db.execute(f"INSERT INTO {task.db}.t VALUES (1)")

    with source.connect() as long, ThreadPoolExecutor() as pool:
        long.execute("BEGIN")
        long.execute(f"INSERT INTO {task.db}.t VALUES (0)")
        writers, before = [pool.submit(hammer) for _ in range(3)], task.on().rows(locks)
        try:
            task.start()
            eventually(
                lambda: task.on().rows(locks) != before or (task.run.last and task.run.last.loaded)
            )
            eventually(lambda: not running(task, "LOCK TABLES"))
            long.execute("COMMIT")
            task.wait(lambda progress: progress.loaded)
        finally:
            stop.set()
        for writer in writers:
            writer.result()
    task.sql(f"REVOKE LOCK TABLES ON {task.db}.* FROM {user}")
    task.assert_equal()


@pytest.mark.full
def test_a_rate_holds_the_load_and_the_sync_back_until_it_is_lifted(task):
    task.create("t", 5000)
    slow = task.throttle = Throttle(rows_per_second=20)
    last = task.start().wait(lambda progress: progress.concerns.throttled and progress.load.rows)
    assert "20 rows a second" in last.concerns.throttled
    assert last.load.rows < 2000
    task.throttle = Throttle()
    assert task.synced().run.last.applied_rows == 5000, "no row was copied twice"
    task.wait(lambda progress: not progress.concerns.throttled)

    task.throttle = slow
    task.sql("UPDATE t SET v = 'new'")
    task.wait(lambda progress: progress.concerns.throttled)
    assert task.rows("SELECT COUNT(*) FROM t WHERE v = 'new'") == [(0,)]
    task.throttle = Throttle()
    task.assert_equal()


def test_a_busy_source_holds_back_a_copy_and_a_comparison_but_not_the_sync(make_task, unique):
    task = make_task(tables=[{"from": {"schema": unique, "table": "a"}}])
    task.create("a", 1)
    task.create("b", 10)
    task.throttle = Throttle(max_threads_running=6)
    task.start().synced()
    with Sleepers(task, "SELECT SLEEP(601)", 8):
        task.restart(tables=[{"from": {"schema": unique}}])
        assert "maxThreadsRunning" in task.wait(lambda p: p.concerns.throttled).concerns.throttled
        task.sql("INSERT INTO a VALUES (2, '')")
        eventually(lambda: task.rows("SELECT id FROM a WHERE id = 2"))
        assert task.rows("SELECT * FROM b") == []
    task.assert_equal()
    with ThreadPoolExecutor() as pool:
        with Sleepers(task, "SELECT SLEEP(602)", 8):
            heard = []
            result = pool.submit(verified, task, heard)
            eventually(lambda: any("maxThreadsRunning" in each.doing for each in heard))
            assert heard[-1].rows == heard[-1].tally.rows == 0
        assert result.result(60).outcome is Outcome.MATCH


def scanned(task):
    return int(task.rows("SHOW GLOBAL STATUS LIKE 'Handler_read_rnd_next'")[0][1])


@pytest.mark.full
def test_a_batch_does_not_scan_a_keyless_table_for_each_change(task):
    task.sql("CREATE TABLE t (n INT, v VARCHAR(9), f DOUBLE, j JSON)")
    task.fill("t", 30_000, values="n DIV 3, IF(n % 7, 'v', NULL), n DIV 2, JSON_ARRAY(n DIV 2)")
    task.start().synced().stop()
    task.sql("BEGIN", *(f"UPDATE t SET v = 'V' WHERE n = {n * 97} LIMIT 1" for n in range(100)))
    task.sql(
        "DELETE FROM t WHERE n = 97 LIMIT 2", "INSERT INTO t SELECT * FROM t LIMIT 5", "COMMIT"
    )
    before = scanned(task)
    task.start().synced()
    assert scanned(task) - before < 3 * 30_000
    task.assert_equal()


def test_a_spare_copy_of_one_keyless_row_does_not_hide_the_lack_of_another(task):
    task.sql("CREATE TABLE t (n INT)", "INSERT INTO t VALUES (1), (1), (2), (3), (4), (5)")
    task.start().synced().downstream("DELETE FROM t WHERE n = 5")
    task.sql("BEGIN", "DELETE FROM t WHERE n > 1", "DELETE FROM t LIMIT 1", "COMMIT")
    assert task.synced().rows("SELECT n FROM t") == [(1,)]
    assert task.run.last.missing_rows == 1


@pytest.mark.full
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_large_rows_take_memory_one_at_a_time(task, key):
    size = 24 << 20
    task.sql(f"CREATE TABLE t (id INT {key}, v LONGBLOB)")
    task.fill("t", 6, values=f"n, REPEAT(CONCAT(REPEAT(n, 63), CHAR(39)), {size // 64})")
    tracemalloc.start()
    try:
        task.start().synced().sql("UPDATE t SET v = REVERSE(v) WHERE id < 4")
        task.synced()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * size + (50 << 20)
    task.assert_equal()


def test_the_estimate_of_a_load_is_not_a_day_old(task):
    task.create("t")
    task.on().rows(
        f"SELECT table_rows FROM information_schema.tables WHERE table_schema = '{task.db}'"
    )
    task.fill("t", 5000)
    task.throttle = Throttle(rows_per_second=10)
    assert task.start().wait(lambda p: p.load and p.load.rows).load.total_rows > 2500


@pytest.mark.full
def test_tenants_with_their_own_checkpoint_schemas_need_no_rights_on_each_other(
    make_task, target, unique
):
    tasks = [make_task(db=f"{unique}{n}", checkpointSchema=f"{unique}{n}_dm") for n in "ab"]
    for task in tasks:
        task.name = unique  # as in two clusters
        task.sql(
            f"CREATE USER {task.db} IDENTIFIED BY '{target.passwords['dm']}'",
            f"GRANT ALL ON `{task.db}%`.* TO {task.db}",
            on="target",
        )
        task.log_in("target", user=task.db, checkpoint_schema=f"{task.db}_dm")
        task.create("t", 3)
        task.precheck()
        task.start()
    for task in tasks:
        task.synced().sql("ALTER TABLE t ADD c INT", "RENAME TABLE t TO u", "DELETE FROM u LIMIT 1")
    for task in tasks:
        task.assert_equal()
        assert verified(task).outcome is Outcome.MATCH
        assert task.rows(f"SELECT name FROM {task.db}_dm.tasks") == [(unique,)]


@pytest.mark.full
def test_a_checkpoint_schema_is_never_shared_with_data(make_task, unique):
    task = make_task(checkpointSchema=unique, tables=[{"from": {"schema": f"{unique}*"}}])
    task.log_in("target", checkpoint_schema=unique)
    task.create("t")
    with pytest.raises(Exception, match=r"which is spec\.checkpointSchema"):
        task.precheck()
    task.downstream("CREATE TABLE tasks (id INT)")
    with pytest.raises(Exception, match="has other tables, such as `tasks`"):
        task.precheck()


MARKER = "s3cr3t"


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO t (u) VALUES ('s3cr3t')",
        "INSERT INTO t (n) VALUES ('s3cr3t')",
        "INSERT INTO t (d) VALUES ('s3cr3t')",
        "INSERT INTO t (j) VALUES ('s3cr3t')",
        "INSERT INTO t (n) VALUES (731733731)",
        "INSERT INTO t (v) VALUES ('s3cr3t') nonsense 's3cr3t'",
        "UPDATE t SET n = v + 1",
        "UPDATE t SET d = STR_TO_DATE(v, '%Y')",
        "UPDATE t SET v = BIN_TO_UUID(v)",
        "ALTER TABLE t ADD UNIQUE (v)",
        "ALTER TABLE t MODIFY v INT",
        "ALTER TABLE t MODIFY v DATE",
        "ALTER TABLE t MODIFY v JSON",
        "SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'secret'",
        "INSERT INTO p VALUES (731733731)",
    ],
)
def test_a_servers_error_is_repeated_without_the_value(task, statement):
    task.sql(
        "CREATE TABLE t (u VARCHAR(9) UNIQUE, v VARCHAR(9), n TINYINT, d DATE, j JSON)",
        "CREATE TABLE p (n INT) PARTITION BY LIST (n) (PARTITION one VALUES IN (1))",
        f"INSERT INTO t (u, v) VALUES ('{MARKER}', '{MARKER}'), ('other', '{MARKER}')",
    )
    with pytest.raises(SqlError) as raised:
        task.sql(statement)
    assert str(raised.value.code) in raised.value.message
    assert not any(value in raised.value.message for value in (MARKER, "secret", "731733731"))
