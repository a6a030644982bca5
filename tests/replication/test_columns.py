"""Excluded, renamed and added columns, and tenants whose keys collide."""

from collections import Counter
from itertools import chain

import pytest

from dm_operator.api.status import Outcome
from dm_operator.ledger.tables import TARGET_TABLES
from dm_operator.problem import Problem
from tests.support.replication import compare, repaired
from tests.support.waiting import eventually

TENANT = {"name": "tenant", "type": "VARCHAR(64)", "value": "{schema}", "inKey": True}


def shaped(make_task, unique, columns, **spec):
    return make_task(tables=[{"from": {"schema": unique}, "columns": columns}], **spec)


def everything_in_the_targets_binlog(task):
    return b"".join(path.read_bytes() for path in task.target.data.glob("binlog.0*"))


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_an_excluded_column_reaches_nothing_whatever_the_source_does(make_task, unique, key):
    task, secret = shaped(make_task, unique, {"exclude": ["Card"]}), f"{unique}-secret"
    task.sql(
        f"CREATE TABLE t (id INT {key}, card VARCHAR(40) UNIQUE, v INT, CHECK (card <> ''))",
        f"INSERT t VALUES (1, '{secret}1', 0), (2, '{secret}2', 0)",
    )
    task.precheck()
    task.start().synced()
    task.sql(
        f"INSERT t VALUES (3, '{secret}3', 0)",
        "UPDATE t SET card = CONCAT(card, 'x') WHERE id = 1",
        "ALTER TABLE t MODIFY card VARCHAR(50) FIRST, ADD w INT AFTER card, ADD KEY (v, card)",
        "UPDATE t SET v = 1, w = 2 WHERE id = 2",
        "ALTER TABLE t DROP CHECK t_chk_1",
        "ALTER TABLE t RENAME COLUMN card TO pan",
        "DELETE FROM t WHERE id = 3",
    )
    assert "Add pan beside it" in task.failure().message
    columns = {"exclude": ["card", "pan"]}
    task.restart(tables=[{"from": {"schema": unique}, "columns": columns}]).synced()
    assert all(progress.loaded for progress in task.run.history)
    assert sorted(task.rows("TABLE t"), key=repr) == [(2, 2, 1), (None, 1, 0)]
    assert compare(task).outcome is Outcome.MATCH
    assert secret.encode() not in everything_in_the_targets_binlog(task)


@pytest.mark.parametrize(
    ("definition", "columns", "why"),
    [
        ("card INT PRIMARY KEY, v INT", {"exclude": ["card"]}, "its key needs"),
        ("card INT, v INT AS (card % 10)", {"exclude": ["card"]}, "`v` needs"),
        ("card INT, v INT", {"exclude": ["crad"]}, "`crad`, which none of its tables has"),
        ("card INT, v INT", {"rename": {"card": "V"}}, "two columns named `v`"),
        ("v INT", {"add": [{**TENANT, "type": "INT"}]}, "does not fit INT"),
    ],
)
def test_a_rule_that_cannot_work_is_refused_beforehand(make_task, unique, definition, columns, why):
    task = shaped(make_task, unique, columns)
    task.sql(f"CREATE TABLE t ({definition})")
    with pytest.raises(Problem, match=why):
        task.precheck()


@pytest.mark.full
def test_a_renamed_column_keeps_its_name_through_ddl_and_a_reload(make_task, unique):
    task = shaped(make_task, unique, {"rename": {"cust": "customer_id", "id": "order_id"}})
    task.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, cust INT, g INT AS (id + 1), CHECK (id > 0))",
        "INSERT t (id, cust) VALUES (1, 7)",
    )
    task.start().synced()
    task.sql(
        "SET time_zone = '+03:00'",
        "ALTER TABLE t MODIFY cust BIGINT, ADD INDEX by_cust (cust)",
        "ALTER TABLE t ADD at TIMESTAMP DEFAULT '2024-01-01 00:00:00' AFTER cust",
        "ALTER TABLE t CHANGE cust buyer BIGINT UNSIGNED",
        "INSERT t (id, buyer) VALUES (2, 18446744073709551615)",
        "SET time_zone = DEFAULT",
    )
    for _ in range(2):
        found = task.synced().rows("SELECT order_id, customer_id, at, g FROM t")
        assert found == task.on().rows("TABLE t")
        assert "KEY `by_cust` (`customer_id`)" in task.rows("SHOW CREATE TABLE t")[0][1]
        task.downstream("DELETE FROM t WHERE order_id = 2")
        assert repaired(task) == {"t": (1, 0, 0)}
        task.reload()


def test_an_edit_of_the_columns_ends_as_if_it_had_always_been_so(make_task, unique):
    task = make_task()
    task.create("t", 3)
    old = task.start().synced().config()
    task.spec["tables"] = [
        {"from": {"schema": unique}, "columns": {"exclude": ["v"], "add": [TENANT]}}
    ]
    task.precheck(old)
    assert task.restart().synced().rows("TABLE t") == [(n, unique) for n in (1, 2, 3)]

    task.downstream("ALTER TABLE t ADD mine INT")
    eventually(lambda: TARGET_TABLES.get(task.on("target"), (unique, "t")).their_columns)
    old, task.spec["tables"] = task.config(), [{"from": {"schema": unique}}]
    with pytest.raises(Problem, match="may have rows or columns that no source has"):
        task.precheck(old)


class Tenants:
    def __init__(self, make_task, etcd_link, db):
        rule = {"from": {"schema": f"{db}_*"}, "to": {"schema": db}, "columns": {"add": [TENANT]}}
        self.task, self.names = make_task(etcd=etcd_link, tables=[rule]), []

    def create(self, number):
        self.names.append(name := f"{self.task.db}_{number}")
        self.task.sql(
            f"CREATE DATABASE {name}",
            f"USE {name}",
            "CREATE TABLE users (id INT AUTO_INCREMENT PRIMARY KEY, email VARCHAR(40) UNIQUE)",
            "CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, user INT NOT NULL, "
            "FOREIGN KEY (user) REFERENCES users (id) ON DELETE CASCADE)",
            "CREATE TABLE log (n INT)",
            "INSERT users (email) VALUES ('a@example.com'), ('b@example.com')",
            "INSERT orders (user) VALUES (1), (2), (2)",
            "INSERT log VALUES (1), (1)",
        )

    def on(self, number, *statements):
        self.task.sql(f"USE {self.task.db}_{number}", *statements)

    def assert_merged(self):
        task = self.task.synced()
        for table in ("users", "orders", "log"):
            parts = (task.on().rows(f"SELECT *, '{n}' FROM {n}.{table}") for n in self.names)
            names = ", ".join(row[0] for row in task.on().rows(f"DESC {self.names[0]}.{table}"))
            found = task.rows(f"SELECT {names}, tenant FROM {table}")
            assert Counter(found) == Counter(chain(*parts)), table


@pytest.fixture
def tenants(make_task, etcd_link, unique):
    return Tenants(make_task, etcd_link, unique)


@pytest.mark.full_after_first
@pytest.mark.parametrize("count", [4, 50])
def test_tenants_with_the_same_keys_merge_and_touch_only_their_own_rows(tenants, count):
    task = tenants.task
    for number in range(count):
        tenants.create(number)
    task.precheck()
    task.start()
    tenants.assert_merged()
    tenants.create("later")
    tenants.on(0, "DELETE FROM users WHERE id = 2", "DELETE FROM log LIMIT 1")
    tenants.on(1, "TRUNCATE orders", "TRUNCATE log", "UPDATE users SET email = CONCAT(id, email)")
    task.sql(f"DROP DATABASE {tenants.names.pop(2)}")
    tenants.assert_merged()

    for name in tenants.names:
        task.sql(f"ALTER TABLE {name}.users ADD nick INT, ADD UNIQUE one_nick (nick)")
        task.sql(f"UPDATE {name}.users SET nick = id")
    tenants.assert_merged()
    assert "UNIQUE KEY `one_nick` (`tenant`,`nick`)" in task.rows("SHOW CREATE TABLE users")[0][1]
    assert compare(task).outcome is Outcome.MATCH
    task.stop()
    task.downstream("INSERT users (tenant, email) VALUES ('new', 'a@example.com')")
    assert task.rows("SELECT id FROM users WHERE tenant = 'new'") == [(3,)]


def test_a_repair_or_a_reload_of_one_tenant_copies_its_rows_alone(tenants):
    task = tenants.task
    for number in range(3):
        tenants.create(number)
    task.start().synced().restart().synced()
    task.downstream(
        f"UPDATE users SET email = 'wrong' WHERE tenant = '{tenants.names[1]}' AND id = 1",
        f"INSERT users VALUES (9, 'extra', '{tenants.names[1]}'), (9, 'extra', 'nobody')",
    )
    assert repaired(task, "users") == {"users": (0, 1, 2)}
    tenants.assert_merged()
    assert task.run.last.applied_rows == 2

    task.downstream(f"UPDATE orders SET user = 1 WHERE tenant = '{tenants.names[2]}'")
    old = task.config()
    task.spec["reload"] = {"serial": 1, "shards": [{"schema": tenants.names[2], "table": "users"}]}
    task.precheck(old)
    task.restart()
    tenants.assert_merged()
    assert task.run.last.applied_rows == 2 + 3


@pytest.mark.full
@pytest.mark.parametrize(
    "statements",
    [
        ["RENAME TABLE t TO archive"],
        ["ALTER TABLE t RENAME COLUMN card TO pan, ENGINE=MyISAM", "ALTER TABLE t ENGINE=InnoDB"],
        [
            "CREATE TABLE _t_new LIKE t",
            "ALTER TABLE _t_new CHANGE card pan TEXT, ADD FOREIGN KEY (id) REFERENCES p (id)",
            "INSERT _t_new TABLE t",
            "RENAME TABLE t TO _t_old, _t_new TO t",
            "DROP TABLE _t_old",
        ],
    ],
    ids=["table", "recopied", "ghost"],
)
def test_no_rename_brings_an_excluded_column_into_a_new_copy(make_task, unique, statements):
    def rules(*excluded):
        tables = ("t", "archive") if len(excluded) > 1 else ("t",)
        columns = {"exclude": excluded}
        named = [{"from": {"schema": unique, "table": t}, "columns": columns} for t in tables]
        return [*named, {"from": {"schema": unique}}]

    task, secret = make_task(tables=rules("card")), f"{unique}-secret"
    task.create("p", 1)
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, card TEXT)", f"INSERT t VALUES (1, '{secret}')")
    task.start().synced().stop()
    task.sql(*statements)
    with pytest.raises(RuntimeError, match=r"columns\.exclude"):
        task.start().synced()
    task.restart(tables=rules("card", "pan")).synced()
    assert compare(task).outcome is Outcome.MATCH
    assert secret.encode() not in everything_in_the_targets_binlog(task)


@pytest.mark.full
@pytest.mark.parametrize(
    "change",
    ["DROP w, RENAME COLUMN v TO w", "ADD f FLOAT DEFAULT 1.2345678", "TRUNCATE PARTITION p0"],
)
def test_an_alter_of_a_shaped_table_leaves_the_sources_values(make_task, unique, change):
    task = shaped(make_task, unique, {"add": [TENANT]})
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT) PARTITION BY KEY () PARTITIONS 3")
    task.fill("t", 30, values="n, n, -n")
    task.start().synced()
    task.sql(f"ALTER TABLE t {change}")
    assert compare(task.synced()).outcome is Outcome.MATCH


@pytest.mark.full
@pytest.mark.parametrize("kind", ["INT", "BINARY(8)"])
def test_a_shard_is_repaired_however_its_added_value_is_stored(make_task, etcd_link, unique, kind):
    columns = {"add": [{**TENANT, "type": kind, "value": "{table}"}]}
    rule = {"from": {"schema": unique}, "to": {"table": "merged"}, "columns": columns}
    task = make_task(etcd=etcd_link, tables=[rule])
    task.create("`01`", 2)
    task.create("`02`", 2)
    task.start().synced().downstream("DELETE FROM merged WHERE id = 1")
    assert repaired(task) == {"merged": (2, 0, 0)}


@pytest.mark.full
def test_a_reload_does_not_bring_an_excluded_column_under_a_new_name(make_task, unique):
    task, secret = shaped(make_task, unique, {"exclude": ["card"]}), f"{unique}-secret"
    for table in "tu":
        task.sql(f"CREATE TABLE {table} (id INT PRIMARY KEY, card TEXT)")
    task.sql(f"INSERT t VALUES (1, '{secret}')")
    task.start().synced().stop()
    task.sql("ALTER TABLE t CHANGE card pan TEXT")
    task.spec["reload"] = {"serial": 1}
    with pytest.raises(Problem, match="Add pan beside it"):
        task.precheck()
    assert "Add pan beside it" in task.start().failure().message
    task.spec["tables"] = [{"from": {"schema": unique}, "columns": {"exclude": ["card", "pan"]}}]
    task.precheck()
    assert task.restart().synced().rows("TABLE t") == [(1,)]
    assert secret.encode() not in everything_in_the_targets_binlog(task)
