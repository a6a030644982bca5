"""Today's operator and workers carry on from what each release stored, without copying it again.

`record.py` says how each task came to its state. This test sees only what a user could, so that
it stays as it is when a stored format changes.
"""

import json
import re
from collections import Counter

import pytest

from dm_operator.mysql.connection import SqlError
from tests.support.audit import audit
from tests.support.waiting import eventually
from tests.upgrade.installation import installed
from tests.upgrade.recording import RECORDINGS, read, restore

FOREIGN_KEYS = (
    "SELECT table_name, constraint_name, referenced_table_name, update_rule, delete_rule "
    "FROM information_schema.referential_constraints WHERE constraint_schema = DATABASE()"
)


@pytest.fixture(scope="module", params=RECORDINGS, ids=lambda path: path.name)
def recording(request):
    return request.param


@pytest.fixture(scope="module")
def tasks(scratch, recording):
    with installed(scratch / f"upgrade-{recording.name}") as installation:
        restore(installation, recording)
        # Its ghost stands idle while other tests run. Without a tool's sign, it would be copied.
        run(
            installation.tasks["syncing"],
            "CREATE TRIGGER pt_osc_del AFTER DELETE ON products FOR EACH ROW "
            "DELETE FROM _products_gho WHERE id = OLD.id",
        )
        installation.run()
        yield installation.tasks


def contents(task, servers):
    """The rows and the foreign keys. Shards count as their merged table, and ghosts not at all."""
    rows = Counter()
    for server in servers:
        with server.connect() as connection:
            connection.execute(f"USE {task.name}")
            for (table,) in connection.rows("SHOW TABLES"):
                # A tool's copy that lingers, with no sign of the tool, is copied like any table.
                if table.startswith("_") and not task.sql(
                    task.target, f"SHOW TABLES LIKE '{table}'"
                ):
                    continue
                columns = [column for column, *_ in connection.rows(f"SHOW COLUMNS IN {table}")]
                for row in connection.rows(f"SELECT * FROM {table}"):
                    rows[re.sub(r"_\d$", "", table), *zip(columns, row, strict=False)] += 1
            rows.update(connection.rows(FOREIGN_KEYS))
    return rows


def becomes_equal(task):
    def differences():
        wanted, found = contents(task, task.sources.values()), contents(task, [task.target])
        status = task.get()["status"]
        faults = [each["message"] for each in status["conditions"] if each["type"] == "Ready"]
        return found != wanted and (faults, "missing", wanted - found, "extra", found - wanted)

    eventually(differences, equals=False, ignoring=(SqlError,))


def becomes_ready(task):
    """The recorded status may say Ready already, so this first has the new operator answer."""
    question = json.dumps({"version": 1, "kind": "CaughtUp"})
    task.kubectl("annotate", "dmtask/task", f"question.dm-operator.dev/upgraded={question}")
    eventually(
        lambda: [answer["state"] for answer in task.get()["status"].get("answers", ())],
        equals=["Done"],
    )
    status = task.wait("Ready", "Loaded", "CaughtUp")
    assert not any(source.get("missingRows") for source in status["sources"])
    return status


def untouched(task, text):
    """The marks of rows that no statement on a source ever changes."""
    return set(re.findall(rf"untouched {task.name}\.(\w+ #\d+)\.", text))


def written(task):
    """The untouched rows that the target's binlog shows to be written since the upgrade."""
    binlog = b"".join(file.read_bytes() for file in task.target.data.glob("binlog.0*"))
    return untouched(task, binlog.decode("latin-1"))


def carried_on(task, recording, *, updates=0):
    """Checks what holds for every state, and returns the untouched rows that were still to copy."""
    becomes_equal(task)
    status = becomes_ready(task)
    assert status["appliedGeneration"] == 1 + updates
    assert audit(task.cluster.etcd, task.get()["metadata"]["uid"]) == updates
    had = untouched(task, str(read(recording, "target")))
    lacked = untouched(task, str(contents(task, task.sources.values()))) - had
    assert had
    assert written(task) == lacked, "rows that the target had were copied again"
    return lacked


def run(task, *statements, on="one"):
    for statement in statements:
        task.sql(on, statement)


def test_a_load_copies_only_what_it_had_not(tasks, recording):
    task = tasks["loading"]
    becomes_equal(task)
    task.wait("Loaded")
    run(
        task,
        "DELETE FROM authors WHERE id = 4",
        "ALTER TABLE stock ADD COLUMN counted INT DEFAULT 0",
        "UPDATE stock SET counted = 1 WHERE id = 2",
        "DELETE FROM visits WHERE id = 2 LIMIT 1",
        "UPDATE accounts SET n = 0 WHERE id = 2",
    )
    copied = carried_on(task, recording)
    assert {mark.split()[0] for mark in copied} == {"stock", "visits"}


def test_an_update_passes_its_barrier_and_adds_its_table(tasks, recording):
    task = tasks["updating"]
    becomes_equal(task)
    run(task, "UPDATE reviews SET n = 0 WHERE id = 4", "ALTER TABLE orders ADD COLUMN paid INT")
    run(task, "DELETE FROM invoices WHERE id = 2", on="two")
    copied = carried_on(task, recording, updates=1)
    assert {mark.split()[0] for mark in copied} == {"reviews"}

    # The finalizer is the old release's.
    prefix = task.prefix()
    task.close()
    assert task.cluster.etcd.read(prefix) == {}


def test_schema_changes_among_shards_are_finished(tasks, recording):
    task = tasks["sharding"]
    # The other shards' backlogs arrive, while the parked one's rows wait.
    eventually(lambda: not task.has("orders", 24))
    eventually(lambda: task.sql(task.target, "SELECT id FROM payments WHERE n = 300"))
    assert not task.has("orders", 16)

    for number, source in ((2, "one"), (3, "two")):
        run(
            task,
            f"ALTER TABLE orders_{number} RENAME COLUMN n TO total",
            f"UPDATE orders_{number} SET total = total + 1 WHERE id = {number}2",
            f"ALTER TABLE payments_{number} ADD COLUMN fee INT DEFAULT 3",
            f"ALTER TABLE payments_{number} DROP COLUMN n",
            f"UPDATE payments_{number} SET fee = 5 WHERE id = {number}2",
            on=source,
        )
    carried_on(task, recording)
    eventually(lambda: not task.get()["status"].get("merges"))


def test_a_sync_takes_in_its_backlog_and_more_ddl(tasks, recording):
    task = tasks["syncing"]
    becomes_equal(task)
    families = {"authors": "books", "teams": "players", "carts": "cart_items"}
    for parent in families:
        run(
            task,
            f"DELETE FROM {parent} WHERE id = 4",
            f"UPDATE {parent} SET id = 60 WHERE id = 6",
        )
    becomes_equal(task)
    for parent, child in families.items():
        run(
            task,
            f"ALTER TABLE {child} DROP FOREIGN KEY to_{parent}",
            f"DELETE FROM {parent} WHERE id = 60",
        )
    run(
        task,
        "INSERT INTO _products_gho (id, n, note) SELECT * FROM products WHERE id > 4",
        "RENAME TABLE products TO _products_del, _products_gho TO products",
        "DROP TABLE _products_del",
        "UPDATE products SET price = 9 WHERE id = 2",
        "ALTER TABLE customers DROP COLUMN email",
        "UPDATE customers SET points = 0 WHERE id = 6",
        "UPDATE visits SET n = 3 WHERE id = 2 LIMIT 1",
    )
    carried_on(task, recording)

    # A reload would have been seen.
    task.edit(reload={"serial": 1, "tables": [{"schema": task.name, "table": "visits"}]})
    eventually(lambda: written(task), equals={f"visits #{number}" for number in (1, 3, 5, 7)})
