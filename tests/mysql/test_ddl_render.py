"""A rendered statement must do to a twin table what the original did, on a real server."""

from dataclasses import replace

import pytest

from dm_operator.mysql.ddl.parse import parse
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import parse_create_table
from dm_operator.mysql.tokens import ANSI_QUOTES, NO_BACKSLASH_ESCAPES
from dm_operator.problem import Problem
from tests.support.definitions import shown

ODD = "t`'\". é"
PLAIN = """(id INT PRIMARY KEY, a INT, b VARCHAR(20), `x``, y` INT, pid INT, KEY ia (a),
    CONSTRAINT ck CHECK (id > 0))"""
CHILD = "(id INT PRIMARY KEY, a INT, pid INT, CONSTRAINT fk FOREIGN KEY (pid) REFERENCES p (id))"
RANGED = """(id INT PRIMARY KEY) PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (10),
    PARTITION p1 VALUES LESS THAN (20), PARTITION p2 VALUES LESS THAN (30))"""
CASES = [
    (PLAIN, statement)
    for statement in [
        "ALTER TABLE {t} ADD c INT AFTER a, DROP `x``, y`, CHANGE b `名 前` TEXT, ADD UNIQUE (a)",
        "alter table{t}add(c int,d decimal(5,2) default 1.5,key(c)),algorithm=copy,lock=shared",
        "/* ALTER TABLE u */ ALTER /* gh-ost */ TABLE {t} -- , DROP a\n ADD c INT # , DROP b",
        "/*!50100 ALTER TABLE {t} ADD c INT */",
        "ALTER TABLE {t} ADD c INT /*!80023 INVISIBLE */ /*!50100, ADD d INT*/ /*!99999, DROP a*/",
        r"ALTER TABLE {t} ADD c CHAR(40) DEFAULT 'x'', RENAME TO \' /*' COMMENT " + '"REFERENCES"',
        "ALTER TABLE {t} ADD c INT DEFAULT (1--1), ADD d BINARY(1) DEFAULT x'ff'",
        "ALTER TABLE {t} ADD c INT DEFAULT (1--/**/1), ADD d INT DEFAULT (1---/**/1)",
        "ALTER TABLE {t} CONVERT TO CHARACTER SET latin1 COLLATE latin1_bin",
        "ALTER TABLE {t} ENGINE=InnoDB COMMENT 'a, b' ROW_FORMAT=COMPACT, DEFAULT CHARSET latin1",
        "ALTER TABLE {t} TABLESPACE innodb_file_per_table, ADD tablespace INT, ADD algorithm INT",
        "ALTER TABLE {t} RENAME COLUMN a TO b, RENAME COLUMN b TO a, RENAME INDEX ia TO ib",
        "ALTER TABLE {t} ALTER a SET DEFAULT 3, ALTER b SET INVISIBLE, ALTER INDEX ia INVISIBLE",
        "ALTER TABLE {t} DROP PRIMARY KEY, ADD CONSTRAINT PRIMARY KEY USING BTREE (id, a)",
        "ALTER TABLE {t} DROP CONSTRAINT ck, ADD CONSTRAINT c2 CHECK (a IN (1, 2)) NOT ENFORCED",
        "ALTER TABLE {t} ADD c INT, ORDER BY a, b",
        "ALTER TABLE {t} ADD c INT PARTITION BY HASH (id) PARTITIONS 3",
        "ALTER TABLE {t} ADD c INT REFERENCES p (id) ON DELETE CASCADE FIRST",
        "ALTER TABLE {t} ADD CONSTRAINT f FOREIGN KEY (pid) REFERENCES p (id) ON UPDATE SET NULL",
        "ALTER TABLE {t} ADD CONSTRAINT f FOREIGN KEY (a) REFERENCES p (id)",
        "ALTER TABLE {t} DROP INDEX ia, ADD CONSTRAINT f FOREIGN KEY i (a) REFERENCES {t} (id)",
        "ALTER TABLE {t} ADD FOREIGN KEY i (pid) REFERENCES {d}.p(id), ADD c INT",
        "CREATE UNIQUE INDEX `on` USING BTREE ON {t} (b(3) DESC) ALGORITHM=INPLACE LOCK NONE",
        "CREATE INDEX f ON {t} ((a + 1)) COMMENT 'LOCK'",
        "DROP INDEX ia ON {t} ALGORITHM = INPLACE",
        "DROP INDEX `PRIMARY` ON {t};",
    ]
]
CASES += [
    (CHILD, "ALTER TABLE {t} DROP FOREIGN KEY fk, ADD c INT"),
    (CHILD, "ALTER TABLE {t} DROP CONSTRAINT fk, DROP INDEX fk"),
    (CHILD, "ALTER TABLE {t} DROP FOREIGN KEY fk, ADD FOREIGN KEY (a) REFERENCES p (id)"),
    (RANGED, "ALTER TABLE {t} ADD PARTITION (PARTITION p3 VALUES LESS THAN MAXVALUE)"),
    (RANGED, "ALTER TABLE {t} ALGORITHM=INPLACE, DROP PARTITION p0, p1"),
    (RANGED, "ALTER TABLE {t} TRUNCATE PARTITION p0, p1"),
    (RANGED, "ALTER TABLE {t} EXCHANGE PARTITION p0 WITH TABLE p WITHOUT VALIDATION"),
    (
        RANGED,
        "ALTER TABLE {t} REORGANIZE PARTITION p1, p2 INTO (PARTITION q VALUES LESS THAN (30))",
    ),
    (RANGED, "ALTER TABLE {t} ADD c INT REMOVE PARTITIONING"),
    (None, "CREATE TABLE IF NOT EXISTS {t} " + RANGED.replace("(30)", "MAXVALUE")),
    (None, "CREATE TABLE {t} (a INT(4) ZEROFILL, g POINT NOT NULL SRID 0, SPATIAL KEY (g))"),
    (None, "CREATE TABLE {t} (a INT) /*!50100 TABLESPACE innodb_file_per_table */ COMMENT='x'"),
    (None, "CREATE TABLE {t} (tablespace INT) PARTITION BY KEY ALGORITHM=1 (tablespace)"),
    (
        None,
        "CREATE TABLE {t} (encryption INT) PARTITION BY LIST COLUMNS (encryption)"
        " (PARTITION tablespace VALUES IN (1) TABLESPACE innodb_file_per_table)",
    ),
    (None, "CREATE TABLE {t} LIKE p"),
    (None, "CREATE TABLE {t} (LIKE {d}.p)"),
    (None, "CREATE TABLE {t} " + CHILD),
    (
        None,
        """CREATE TABLE {t} (a INT UNIQUE, b INT, c INT, FOREIGN KEY (a) REFERENCES p (id),
        CONSTRAINT f1 FOREIGN KEY (b) REFERENCES p (id), FOREIGN KEY (c) REFERENCES p (id),
        CONSTRAINT f2 FOREIGN KEY (b) REFERENCES p (id), KEY (c, a))""",
    ),
]


@pytest.fixture(scope="module")
def twins(target):
    """A session, and the same odd table name in three databases, each with a parent table `p`."""
    tables = [TableName(f"render {role}`.", ODD) for role in ("original", "twin", "scratch")]
    with target.connect() as sql:
        for table in tables:
            sql.execute(f"CREATE DATABASE {quote(table.schema)}")
            sql.execute(f"CREATE TABLE {quote(table.schema)}.p (id INT PRIMARY KEY)")
        yield sql, *tables


def follow(twins, body, statement, *, mode_name="", mode=0):
    sql, original, twin, scratch = twins

    def read(table):
        return parse_create_table(shown(sql, table))

    def beside(table):
        return lambda parent: TableName(table.schema, parent.table)

    sql.execute("SET sql_mode = ''")
    sql.execute(f"USE {quote(original.schema)}")
    sql.execute(f"DROP TABLE IF EXISTS {original}, {twin}, {scratch}")
    known = {twin: {}, scratch: {}}
    if body:
        sql.execute(f"CREATE TABLE {original} {body}")
        sql.execute(f"CREATE TABLE {twin} {body}")
        sql.execute(read(original).create_sql(scratch))
        known = {table: {"before": read(table)} for table in known}
    sql.execute("SET sql_mode = %s", [mode_name])
    statement = statement.format(t=quote(ODD), d=quote(original.schema))
    sql.execute(statement)
    major, minor = map(int, sql.value("SELECT @@version").split(".")[:2])
    version = major * 10000 + minor * 100 + 99
    parsed = parse(statement, schema=original.schema, sql_mode=mode, server_version=version)
    assert parsed.table == original
    sql.execute("USE mysql")
    sql.execute(parsed.render(twin, parent=beside(twin), **known[twin]))
    assert shown(sql, twin) == shown(sql, original)
    if rendered := parsed.render(scratch, parent=beside(scratch), scratch=True, **known[scratch]):
        sql.execute(rendered)
    assert read(scratch) == replace(read(original), foreign_keys=())


@pytest.mark.parametrize(("body", "statement"), CASES, ids=[case[1][:70] for case in CASES])
def test_a_twin_ends_as_the_original(twins, body, statement):
    follow(twins, body, statement)


def test_quotes_follow_the_sql_mode(twins):
    ansi = r'ALTER TABLE {t} ADD "a"", \" INT, DROP "b"'
    follow(twins, PLAIN, ansi, mode_name="ANSI_QUOTES", mode=ANSI_QUOTES)
    raw = r"ALTER TABLE {t} COMMENT 'c:\', ADD c CHAR(3) DEFAULT '\'"
    follow(twins, PLAIN, raw, mode_name="NO_BACKSLASH_ESCAPES", mode=NO_BACKSLASH_ESCAPES)


@pytest.mark.parametrize(
    ("options", "collation"),
    [("", "latin1_bin"), ("COMMENT 'CHARSET'", "latin1_bin"), ("CHARSET gbk", "gbk_chinese_ci")],
)
def test_a_table_without_a_charset_takes_its_source_databases(twins, options, collation):
    sql, _, twin, _ = twins
    created = parse(f"CREATE TABLE t (a TEXT) {options} START TRANSACTION", schema="d")
    sql.execute(f"DROP TABLE IF EXISTS {twin}")
    sql.execute(created.render(twin, parent=lambda _: None, default_collation="latin1_bin"))
    assert parse_create_table(shown(sql, twin)).columns[0].collation == collation


@pytest.mark.parametrize(
    "clauses",
    ["RENAME TO u", "ADD FOREIGN KEY (a) REFERENCES p (id), ALGORITHM=COPY, RENAME u", ""],
)
def test_nothing_may_be_left(clauses):
    altered = parse(f"ALTER TABLE t {clauses}", schema="d")
    assert altered.render(TableName("e", "t"), parent=lambda _: None) == ""


@pytest.mark.parametrize(
    "statement", ["CREATE TABLE t LIKE u", "ALTER TABLE t EXCHANGE PARTITION p WITH TABLE u"]
)
def test_a_table_that_is_needed_but_not_replicated_is_named(statement):
    with pytest.raises(Problem, match=r"`d`\.`u`, which this task does not replicate"):
        parse(statement, schema="d").render(TableName("e", "t"), parent=lambda _: None)
