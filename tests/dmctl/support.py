"""Small dmctl files to vary, and a comparison of an import with the model of DM."""

import contextlib
import json
from pathlib import Path

from dm_operator.api.resolve import resolve_config
from dm_operator.api.routing import Router
from dm_operator.api.rules import EventKind
from dm_operator.api.task import TaskSpec
from dm_operator.dmctl.translate import translate
from dm_operator.documents import read
from dm_operator.mysql.names import TableName
from tests.dmctl import model

FILES = Path(__file__).parent / "files"
LOGIN = {"host": "127.0.0.1", "port": 3306, "user": "dm"}

# The event that DM sees in each statement, and the one that a worker sees.
STATEMENTS = [
    ("insert", EventKind.INSERT, ""),
    ("update", EventKind.UPDATE, ""),
    ("delete", EventKind.DELETE, ""),
    ("create table", EventKind.CREATE_TABLE, "CREATE TABLE t (a INT)"),
    ("alter table", EventKind.ALTER_TABLE, "/* app */ alter table t\n add column aaa int"),
    ("alter table", EventKind.ALTER_TABLE, "ALTER TABLE t ADD COLUMN aaa INT"),
    ("rename table", EventKind.RENAME_TABLE, "RENAME TABLE t TO u"),
    ("truncate table", EventKind.TRUNCATE_TABLE, "TRUNCATE t"),
    ("drop table", EventKind.DROP_TABLE, "DROP TABLE t"),
    ("create index", EventKind.CREATE_INDEX, "CREATE INDEX i ON t (a)"),
    ("drop index", EventKind.DROP_INDEX, "DROP INDEX i ON t"),
    ("drop index", EventKind.ALTER_TABLE, "ALTER TABLE t DROP KEY i, ALGORITHM=INPLACE"),
]
DATABASE_STATEMENTS = [
    ("create database", EventKind.CREATE_DATABASE, "CREATE DATABASE d"),
    ("alter database", EventKind.ALTER_DATABASE, "ALTER DATABASE d CHARSET latin1"),
    ("drop database", EventKind.DROP_DATABASE, "DROP DATABASE d"),
]


def task(instance=None, **changes):
    """Keywords are spelled with _ for -."""
    return {
        "name": "orders",
        "task-mode": "all",
        "target-database": LOGIN,
        "mysql-instances": [{"source-id": "a", **(instance or {})}],
        **{key.replace("_", "-"): value for key, value in changes.items()},
    }


def source(name="a", **changes):
    return {"source-id": name, "from": LOGIN} | {k.replace("_", "-"): v for k, v in changes.items()}


def imported(*files):
    texts = (json.dumps(file, ensure_ascii=False).encode() for file in files)
    return translate(each for n, text in enumerate(texts) for each in read(text, f"file{n}"))


def config_of(result):
    spec = TaskSpec.parse(result.manifests[-1]["spec"])
    servers = {each.name: (spec.target, 1) for each in spec.sources}
    return resolve_config(spec, servers, namespace="n", name="t", uid="u", generation=1)


def assert_same_as_dm(result, task, sources, schemas, tables):
    """Returns how many tables were selected."""
    config, selected = config_of(result), 0
    for file, name in zip(sources, config.source_names, strict=True):
        dm, router = model.Subtask(task, file), Router(config, name)
        for schema in schemas:
            for table in (TableName(schema, table) for table in tables):
                with contextlib.suppress(model.Ambiguous):
                    assert router.route(table) == dm.route(*table), (name, table)
                if router.route(table):
                    selected += 1
                    assert router.route_schema(schema)
                    _assert_same_events(dm, router, table, STATEMENTS)
            if router.route_schema(schema):
                assert dm.selects(schema, ""), (name, schema)
                _assert_same_events(dm, router, TableName(schema, ""), DATABASE_STATEMENTS)
    return selected


def _assert_same_events(dm, router, table, statements):
    if not (dm.task.get("filters") or dm.source.get("filters")):
        statements = statements[:1]
    for event, kind, sql in statements:
        if (event, kind) == ("drop index", EventKind.ALTER_TABLE) and router.ignores(table, kind):
            continue  # a known difference, of which the import warns
        ignored = router.ignores(table, kind) or bool(sql and router.ignores_sql(table, sql))
        assert ignored == dm.skips(*table, event, sql), (table, event, sql)
