"""What each statement means for the target, as a table. No server takes part."""

from dataclasses import replace

import pytest

from dm_operator.api.config import TaskConfig
from dm_operator.api.routing import Router
from dm_operator.ledger.records import MAIN, Copy, Phase, TableRecord
from dm_operator.mysql.binlog.events import QueryContext
from dm_operator.mysql.ddl.parse import parse
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.replication.ddl import actions
from dm_operator.replication.ddl.observed import Observed
from dm_operator.replication.ddl.plan import parts, plan
from dm_operator.replication.notices import Notice
from dm_operator.replication.stream.statement import SourceStatement
from dm_operator.replication.tables import policy
from dm_operator.replication.tables.tracked import TrackedTables


def shown(*more):
    lines = ["`id` int NOT NULL", "`v` int DEFAULT NULL", *more, "PRIMARY KEY (`id`)"]
    return "CREATE TABLE `t` (\n  " + ",\n  ".join(lines) + "\n) ENGINE=InnoDB"


PLAIN = shown()
WIDER = shown("`c` int DEFAULT NULL")
CHILD = shown("CONSTRAINT `up` FOREIGN KEY (`v`) REFERENCES `parent` (`id`) ON DELETE CASCADE")
SERVER = {"host": "db", "user": "dm"}
CONFIG = TaskConfig.parse(
    {
        "namespace": "n",
        "name": "n",
        "uid": "u",
        "generation": 1,
        "target": SERVER,
        "sources": [{"name": "one", "server": SERVER}],
        "tables": [
            {"from": {"schema": "up", "table": "shard*"}, "to": {"schema": "down", "table": "all"}},
            {"from": {"schema": "up"}, "to": {"schema": "down"}},
        ],
        "exclude": [{"schema": "up", "table": "staging"}],
        "filters": [
            {"match": {"schema": "up", "table": "kept"}, "ignoreEvents": ["TruncateTable"]},
            {"match": {"schema": "up", "table": "kept"}, "ignoreSQL": ["^DROP", "ADD c"]},
        ],
    }
)


class _Policies(dict):
    def __missing__(self, target):
        return policy.MERGED if target.table == "all" else policy.MIRRORED


def tracked():
    router, records = Router(CONFIG, "one"), {}
    for table in ("t", "u", "kept", "shard1", "parent", "child", "loading"):
        name, text = TableName("up", table), CHILD if table == "child" else PLAIN
        records[name] = TableRecord(
            phase=Phase.COPYING if table == "loading" else Phase.LIVE,
            copying=Copy(key=("id",)) if table == "loading" else None,
            target=router.route(name),
            lane=MAIN,
            definition=text,
            foreign_keys=parse_create_table(text).foreign_keys_in("up"),
        )
    return TrackedTables(records=records, router=router, policies=_Policies())


def planned(sql, tables=None, **seen):
    tables, parsed = tables or tracked(), parse(sql, schema="up")
    source = SourceStatement(
        sql=sql.encode(),
        database="up",
        context=QueryContext(timestamp=0, sql_mode=1 << 21),
        charset="utf8mb4",
        text=sql,
        parsed=parsed,
    )
    observed = (Observed(source=source, parsed=p, **seen) for p in parts.parts(parsed, tables))
    return [action for part in observed for action in plan(part, tables)]


def brief(action):
    match action:
        case actions.Track(name, record):
            return f"{'track' if record else 'forget'} {name.table}"
        case actions.Run(sql) | actions.Alter(sql=sql):
            return sql.replace("`", "")
        case actions.Rename():
            return "rename " + ", ".join(
                f"{a.table}>{b.table}" for a, b in action.on_target.items()
            )
        case actions.Suspect(target, doubt):
            return f"{'mend' if doubt.ours else 'compare'} {target.table}"
        case actions.Drop(target):
            return f"drop {target.table}"
        case actions.CreateDatabase(name):
            return f"database {name}"
        case actions.TrackDatabases():
            return "track databases"
        case actions.Stop(reason):
            return f"stop {reason}"
        case Notice(reason=reason):
            return f"tell {reason}"
    return f"{type(action).__name__.lower()} {action.table.table}"


WIDENED = {"definition": WIDER}
CASES = [
    # A table that is mirrored follows its source.
    ("CREATE TABLE n (id INT)", {"definition": PLAIN}, ["create n", "track n"]),
    ("CREATE TABLE n LIKE t", {}, ["create n", "track n"]),
    ("CREATE TABLE IF NOT EXISTS t (id INT)", {}, []),
    ("ALTER TABLE t ADD c INT", WIDENED, ["ALTER TABLE down.t ADD COLUMN c INT", "track t"]),
    ("TRUNCATE t", {}, ["TRUNCATE TABLE down.t"]),
    ("DROP TABLE t, u", {}, ["drop t", "forget t", "drop u", "forget u"]),
    ("RENAME TABLE t TO n", {}, ["database down", "rename t>n", "forget t", "track n"]),
    ("CREATE DATABASE up", {"collation": "latin1_bin"}, ["track databases", "database down"]),
    # A shard proposes its change, and never removes the other shards' rows.
    ("ALTER TABLE shard1 ADD c INT", WIDENED, ["propose shard1", "track shard1"]),
    ("TRUNCATE shard1", {}, ["compare all"]),
    ("DROP TABLE shard1", {}, ["leave shard1", "compare all", "forget shard1"]),
    ("RENAME TABLE shard1 TO shard2", {}, ["rename ", "forget shard1", "track shard2"]),
    # A filtered statement still changes what is tracked.
    ("TRUNCATE kept", {}, ["tell StatementFiltered"]),
    ("DROP TABLE kept", {}, ["tell StatementFiltered", "forget kept"]),
    ("ALTER TABLE kept ADD c INT", WIDENED, ["tell StatementFiltered", "track kept"]),
    # Rows that are not in the binlog are copied.
    ("CREATE TABLE n LIKE staging", {}, ["recopy n"]),
    ("RENAME TABLE staging TO n", {}, ["recopy n"]),
    ("ALTER TABLE t EXCHANGE PARTITION p WITH TABLE u", {}, ["recopy t", "recopy u"]),
    ("ALTER TABLE parent IMPORT TABLESPACE", {}, ["recopy child", "recopy parent"]),
    ("ALTER TABLE shard1 IMPORT TABLESPACE", {}, ["stop ReloadNeeded"]),
    ("ALTER TABLE kept IMPORT TABLESPACE", {}, ["stop ReloadNeeded"]),
    # What cannot be followed stops before the statement.
    ("ALTER TABLE t ADD c NOPE", {"refusal": "no such type"}, ["stop DDLFailed"]),
    ("RENAME TABLE parent TO staging", {}, ["stop CascadeNotReplicated"]),
    ("UPDATE t SET v = 1", {}, ["stop UnsupportedStatement"]),
    ("ROLLBACK TO s", {"after_rows": True}, ["stop UnsupportedStatement"]),
    # The rest changes no selected table.
    ("ALTER TABLE staging ADD c INT", {}, []),
    ("CREATE VIEW w AS SELECT 1", {}, ["tell NotReplicated"]),
    ("ROLLBACK TO s", {}, []),
    ("ANALYZE TABLE t", {}, []),
]


@pytest.mark.parametrize(("sql", "seen", "expected"), CASES, ids=[case[0] for case in CASES])
def test_the_plan(sql, seen, expected):
    assert list(map(brief, planned(sql, **seen))) == expected


def test_a_swap_is_one_rename():
    (rename,) = (
        action
        for action in planned("RENAME TABLE t TO x, u TO t, x TO u")
        if isinstance(action, actions.Rename)
    )
    assert brief(rename) == "rename u>t, t>u"


def test_a_foreign_key_is_dropped_under_the_targets_name_for_it():
    on_target = parse_create_table(CHILD.replace("`up`", "`theirs`"))
    found = planned("ALTER TABLE child DROP FOREIGN KEY up", definition=PLAIN, on_target=on_target)
    assert list(map(brief, found)) == [
        "ALTER TABLE down.child DROP FOREIGN KEY theirs",
        "track child",
    ]
    assert found[-1].record.foreign_keys == ()


def test_a_dropped_key_that_is_not_known_is_not_guessed():
    tables, child = tracked(), TableName("up", "child")
    record = tables.records[child]
    unnamed = record.but(foreign_keys=(replace(record.foreign_keys[0], name=None),))
    tables = replace(tables, records={**tables.records, child: unnamed})
    seen = {"definition": PLAIN, "on_target": parse_create_table(CHILD)}
    found = planned("ALTER TABLE child DROP FOREIGN KEY other", tables, **seen)
    assert list(map(brief, found)) == ["stop TargetIncompatible"]
