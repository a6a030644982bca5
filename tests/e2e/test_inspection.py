"""`kubectl dm check`, `tables`, `verify --values` and `repair`, and overrides."""

import json
import os
import re
import secrets
import subprocess
import sys

import pytest
import yaml

from dm_operator.ledger.tables import SOURCE_TABLES
from dm_operator.mysql.names import TableName
from dm_operator.sandbox.ports import reserve_port
from dm_operator.store import keys
from tests.support.cluster import condition
from tests.support.waiting import eventually


def check(migration, *manifests, env=None):
    ended = migration.dm("check", "-f", "-", "-o", "json", stdin=yaml.dump_all(manifests), env=env)
    assert ended.stdout, ended.stderr
    found = json.loads(ended.stdout)
    blockers = {f["reason"]: f["message"] for f in found["findings"] if f["severity"] == "Blocker"}
    assert ended.returncode == (5 if blockers else 0)
    return found, blockers


def queries(migration):
    return migration.kubectl("get", "dmqueries", "-o", "name").split()


def log_in_without_secrets(migration, tmp_path):
    """The environment of someone who may do anything to our resources, and nothing else."""
    migration.kubectl("create", "serviceaccount", "person")
    migration.kubectl("create", "role", "dm", "--verb=*", "--resource=dmtasks,dmsources,dmqueries")
    migration.kubectl(
        "create", "rolebinding", "dm", "--role=dm", f"--serviceaccount={migration.name}:person"
    )
    login = yaml.safe_load(migration.cluster.apiserver.kubeconfig.read_text())
    login["users"][0]["user"] = {"token": migration.kubectl("create", "token", "person").strip()}
    (tmp_path / "login").write_text(yaml.dump(login))
    return {"KUBECONFIG": str(tmp_path / "login")}


@pytest.mark.full
def test_a_manifest_is_checked_before_it_exists_and_an_edit_with_its_plan(migration):
    migration.create_table("orders")
    migration.sql("one", "CREATE VIEW recent AS SELECT * FROM orders")
    manifests = [migration.source("one"), migration.task()]
    migration.apply(migration.secret("one", "wrong"))
    _, blockers = check(migration, *manifests)
    assert blockers.keys() == {"SecretNotFound", "SourceAccessDenied"}
    assert "kubectl create secret generic target" in blockers["SecretNotFound"]
    migration.passwords.remove("wrong")

    migration.apply(migration.secret("one"), migration.secret("target"))
    found, blockers = check(migration, *manifests)
    assert not blockers
    assert [table["target"] for table in found["tables"]] == [f"{migration.name}.orders"]
    assert migration.kubectl("get", "dm", "-o", "name") == ""

    migration.start()
    eventually(
        lambda: migration.get()["status"].get("notCopied"), equals={"views": 1, "routines": 0}
    )
    found, _ = check(migration, migration.task(reload={"serial": 1}))
    assert found["plan"]["impact"] == "Reload"


@pytest.mark.full
def test_a_server_that_is_down_is_a_finding_and_a_killed_check_leaves_nothing(migration, tmp_path):
    migration.apply(*migration.connections())
    _, blockers = check(migration, migration.source("one", port=reserve_port()))
    assert "Check its host and port" in blockers["SourceUnreachable"]

    (tmp_path / "task.yaml").write_text(yaml.dump(migration.task()))
    words = ["check", "-n", migration.name, "-f", tmp_path / "task.yaml"]
    env = os.environ | migration.cluster.apiserver.client_env
    for worker in migration.cluster.workers.values():
        worker.freeze()
    with subprocess.Popen([sys.executable, "-m", "dm_operator.cli.plugin", *words], env=env) as dm:
        eventually(lambda: queries(migration))
        dm.kill()
    eventually(lambda: queries(migration), equals=[])
    eventually(lambda: migration.cluster.etcd.read(f"{keys.ROOT}queries/"), equals={})


def test_a_difference_is_listed_shown_and_repaired(migration):
    migration.create_table("orders")
    migration.create_table("others", rows=3)
    migration.start()
    orders = f"{migration.name}.orders"
    migration.sql(migration.target, "UPDATE orders SET note = 'm4rk3r' WHERE id = 7")
    shown = migration.dm("verify", "task", "--table", orders, "--values")
    assert shown.returncode == 7, shown.stderr
    assert re.search(r"\* note +'row 7' +'m4rk3r'", shown.stdout)
    assert migration.leaks("m4rk3r") == []
    migration.wait("Diverged")

    def tables():
        done = migration.dm("tables", "task", "-o", "json")
        assert done.returncode == 0, done.stderr
        listed = json.loads(done.stdout)["tables"]
        return [(t["state"], t["rowsCopied"], "lastMatched" in t) for t in listed]

    assert tables() == [("Diverged", 20, False), ("Syncing", 3, False)]
    repair = migration.dm("repair", "task")
    assert repair.returncode == 0, repair.stderr
    assert "1 row updated" in repair.stdout
    assert condition(migration.get()["status"], "Diverged")["status"] == "False"
    assert tables() == [("Syncing", 20, True), ("Syncing", 3, True)]
    migration.converges("orders")


@pytest.mark.full
def test_secrets_are_used_and_values_shown_only_for_those_who_may_get_them(migration, tmp_path):
    migration.create_table("orders")
    migration.start()
    env = log_in_without_secrets(migration, tmp_path)
    refused = migration.dm("verify", "task", "--values", env=env)
    assert (refused.returncode, "the right to get the Secret" in refused.stderr) == (6, True)
    assert migration.dm("tables", "task", env=env).returncode == 0
    assert not check(migration, migration.task(), env=env)[1]
    _, blockers = check(migration, migration.source("one", port=migration.target.port), env=env)
    assert "the right to get the Secret" in blockers["SecretNotFound"]


@pytest.mark.full
def test_status_names_the_failed_transaction_for_an_override(migration):
    migration.create_table("orders")
    migration.start()
    migration.sql(migration.target, "INSERT INTO orders VALUES (99, 0, 'new')")
    migration.sql("one", "INSERT INTO orders VALUES (99, 0, 'new')")
    migration.wait("Stalled", reason="DuplicateKey")
    overrides = [{"at": migration.subtask()["failedAt"], "skip": True}]
    migration.edit(sources=[{"name": "one", "overrides": overrides}])
    migration.flows("orders")
    migration.wait("Ready", "CaughtUp")
    assert "failedAt" not in migration.subtask()


@pytest.mark.full
def test_ten_thousand_tables_are_listed_and_stay_out_of_status(migration):
    migration.create_table("orders")
    migration.start()
    migration.edit(paused=True)
    migration.wait("Ready")
    key = (migration.name, "task", "one")
    with migration.target.connect() as target:
        record = SOURCE_TABLES.get(target, (*key, migration.name, "orders"))
        names = (TableName("many", secrets.token_hex(12)) for _ in range(10_000))
        SOURCE_TABLES.write(target, {key + name: record.but(target=name) for name in names})
    assert len(migration.dm("tables", "task").stdout.splitlines()) == 10_002
    assert len(json.dumps(migration.get()["status"])) < 5000
