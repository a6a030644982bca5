"""What `kubectl dm check` finds on real servers."""

from dm_operator.mysql.binlog.stream import current_position
from dm_operator.precheck.assess import assess
from tests.support.replication import advised, merge_rules


def assessed(task):
    sources = {name: task.endpoints[name] for name in task.active}
    return assess(
        task.config(),
        None,
        target=task.endpoints["target"],
        sources=sources,
        task_exists=lambda *_: False,
    )


def of(found, severity):
    return {
        (f.reason, f.object.rpartition(".")[2]) for f in found.findings if f.severity == severity
    }


def test_one_run_finds_everything_and_its_fixes_let_the_task_start(make_task, etcd_link, unique):
    rules = [*merge_rules(unique), {"from": {"schema": "nowhere"}}]
    task = make_task(etcd=etcd_link, tables=rules, exclude=[{"schema": unique, "table": "parent"}])
    for table in ("t1", "t2", "parent", "filled"):
        task.create(table, 3)
    task.sql(
        "CREATE TABLE old (id INT PRIMARY KEY) ENGINE = MyISAM",
        "CREATE TABLE log (n INT)",
        "CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES parent (id))",
        "CREATE VIEW seen AS SELECT 1",
    )
    task.downstream("CREATE TABLE filled (id INT PRIMARY KEY, v VARCHAR(40))")
    task.fill("filled", 1, on="target")
    before = [current_position(task.on(name)) for name in ("one", "target")]

    found = assessed(task)

    assert [current_position(task.on(name)) for name in ("one", "target")] == before
    assert of(found, "Blocker") == {
        ("UnsupportedSchema", "old"),
        ("KeysCollide", "merged"),
        ("KeysCollide", "filled"),
    }
    assert of(found, "Warning") >= {
        ("NoKey", "log"),
        ("ForeignKeyLeftOut", "child"),
        ("NotCopied", "seen"),
        ("TargetExists", "filled"),
        ("UnmatchedRule", "tables[2]"),
    }
    assert {(t.table, t.target) for t in found.tables} >= {(f"{unique}.t2", f"{unique}.merged")}

    for finding in found.findings:
        if finding.reason == "NoKey":
            task.sql(advised(finding.message, "Run on the source: "))
        if finding.reason == "TargetExists":
            task.downstream(advised(finding.message, "run there: "))
    task.sql("ALTER TABLE old ENGINE = InnoDB", "UPDATE t2 SET id = id + 10")
    assert not assessed(task).blocked
    task.start().synced()


def test_shards_whose_definitions_conflict_are_a_blocker(make_task, unique):
    task = make_task(tables=merge_rules(unique))
    task.sql(
        "CREATE TABLE t1 (id INT PRIMARY KEY, v INT)",
        "CREATE TABLE t2 (id INT PRIMARY KEY, v JSON)",
    )
    assert of(assessed(task), "Blocker") == {("SchemaConflict", "merged")}


def test_a_target_that_refuses_the_login_hides_nothing_of_the_source(task, unique):
    task.create("t")
    task.sql(f"CREATE USER {unique} IDENTIFIED BY 'x'", f"GRANT SELECT ON {unique}.* TO {unique}")
    task.log_in("one", user=unique, password="x")
    task.log_in("target", password="wrong")
    blockers = {f.reason: f for f in assessed(task).findings if f.severity == "Blocker"}
    assert blockers.keys() == {"TargetAccessDenied", "MissingPrivileges"}
    task.sql(advised(blockers["MissingPrivileges"].message, "Run there: "))
    assert {reason for reason, _ in of(assessed(task), "Blocker")} == {"TargetAccessDenied"}
