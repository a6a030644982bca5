"""SHOW CREATE TABLE, read and written back, with a real server as the judge."""

import pytest

from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import ForeignKey, IndexKind, IndexPart, parse_create_table
from dm_operator.problem import Problem
from tests.support.definitions import shown

TABLES = {
    "numbers": """(a TINYINT(1), b INT(11) UNSIGNED NOT NULL AUTO_INCREMENT, c INT(5) ZEROFILL,
        d DECIMAL(10,3) DEFAULT -1.5, e FLOAT DEFAULT 1e20, f DOUBLE(8,2), g BIT(5) DEFAULT b'101',
        h YEAR DEFAULT 2000, i BIGINT DEFAULT -9, PRIMARY KEY (b)) AUTO_INCREMENT=77""",
    "times": """(a TIMESTAMP NULL, b TIMESTAMP(3) NOT NULL DEFAULT NOW(3) ON UPDATE NOW(3),
        c DATETIME DEFAULT '0000-00-00 00:00:00', d TIME(6), e DATE DEFAULT (CURDATE()))""",
    "text": r"""(a VARCHAR(20) DEFAULT 'it''s \\ \n \0 ) ,' COMMENT 'NOT NULL, ''x'' \\ é',
        b CHAR(3) COLLATE latin1_bin DEFAULT 'é', c TEXT COLLATE utf8mb4_0900_ai_ci, d JSON,
        e ENUM('a,b', 'it''s', '\\', '') DEFAULT '', f SET('x', 'ü') NOT NULL,
        g VARCHAR(9) DEFAULT 'NULL', h TEXT DEFAULT ('x')) COMMENT 'a''b /* c */'""",
    "bytes": """(a VARBINARY(4) DEFAULT 0xFF00FE, b BINARY(3) DEFAULT 'a', c BLOB,
        d ENUM(0xFF, 'a') CHARACTER SET binary, e VARCHAR(4) DEFAULT '😀')""",
    "inherited collation": "(a VARCHAR(5), b ENUM('x')) CHARSET latin1 COLLATE latin1_bin",
    "utf8mb3": "(a VARCHAR(5), b TEXT COLLATE utf8mb4_bin) CHARSET utf8",
    "generated": r"""(a INT, b INT AS (a + 1), c VARCHAR(30) AS (CONCAT(a, 'x''y\\', ')')) STORED
        NOT NULL, d INT INVISIBLE DEFAULT 3 COMMENT 'hidden', e INT DEFAULT (a * -2))""",
    "indexes": """(a INT NOT NULL, b VARCHAR(50), c TEXT, j JSON, p POINT NOT NULL SRID 4326,
        PRIMARY KEY (a DESC) COMMENT 'pk', UNIQUE u (b(5), a), KEY f ((a + 1) DESC) INVISIBLE,
        KEY h USING BTREE (b), KEY m ((CAST(j AS UNSIGNED ARRAY))), SPATIAL s (p),
        FULLTEXT t (c) WITH PARSER ngram)""",
    "checks": "(a INT, CONSTRAINT `c``k` CHECK (a > 0), CONSTRAINT n CHECK (a < 9) NOT ENFORCED)",
    "odd names": """(`a``b` INT, `c.d e` INT, `'"` INT, `名前` INT, `KEY` INT, `/*!` INT,
        KEY `PRIMARY KEY` (`a``b`, `'"`))""",
    "options": """(a INT COLUMN_FORMAT FIXED STORAGE DISK) ROW_FORMAT=COMPRESSED KEY_BLOCK_SIZE=8
        STATS_PERSISTENT=1 MAX_ROWS=10""",
    "range": """(tablespace INT, d DATE) PARTITION BY RANGE (tablespace) SUBPARTITION BY
        HASH (YEAR(d)) SUBPARTITIONS 2 (PARTITION encryption VALUES LESS THAN (5) COMMENT 'a,b',
        PARTITION `p 1` VALUES LESS THAN MAXVALUE)""",
    "list": "(a CHAR(2)) PARTITION BY LIST COLUMNS (a) (PARTITION p VALUES IN ('a', 'b'))",
    "key": "(tablespace INT) PARTITION BY KEY ALGORITHM=1 (tablespace) PARTITIONS 3",
}


@pytest.fixture
def sql(target, unique):
    with target.connect() as connection:
        connection.execute("SET sql_mode = ''")
        connection.execute(f"CREATE DATABASE {quote(unique)} COLLATE utf8mb4_0900_ai_ci")
        connection.execute(f"USE {quote(unique)}")
        yield connection
        connection.execute(f"DROP DATABASE {quote(unique)}")


@pytest.fixture
def define(sql, unique):
    def read(body):
        sql.execute("DROP TABLE IF EXISTS t")
        sql.execute(f"CREATE TABLE t {body}")
        return parse_create_table(shown(sql, TableName(unique, "t")))

    return read


@pytest.mark.parametrize("kind", TABLES)
def test_a_definition_round_trips(sql, unique, kind):
    name = TableName(unique, "t`. é")
    sql.execute(f"CREATE TABLE {name} {TABLES[kind]}")
    original = shown(sql, name)
    sql.execute(f"DROP TABLE {name}")
    sql.execute(parse_create_table(original).create_sql(name))
    assert shown(sql, name) == original.replace(" AUTO_INCREMENT=77", "")


@pytest.mark.parametrize("kind", ["text", "bytes", "inherited collation", "generated", "times"])
def test_a_column_means_the_same_in_a_table_with_another_charset(define, kind):
    columns = define(TABLES[kind]).columns
    assert define(f"({', '.join(c.sql for c in columns)}) CHARSET cp1251").columns == columns


def test_attributes_are_read(define):
    table = define(TABLES["text"])
    assert table.comment == "a'b /* c */"
    assert table.column("A").comment == "NOT NULL, 'x' \\ é"
    assert table.column("a").nullable
    assert table.column("e").members == ("a,b", "it's", "\\", "")
    assert [(c.charset, c.collation) for c in table.columns[:4]] == [
        ("utf8mb4", "utf8mb4_0900_ai_ci"),
        ("latin1", "latin1_bin"),
        ("utf8mb4", "utf8mb4_0900_ai_ci"),
        (None, None),
    ]
    assert table.column("g").default == "'NULL'"
    assert table.column("missing") is None
    assert [c.name for c in define(TABLES["generated"]).writable] == ["a", "d", "e"]
    unique_key = define(TABLES["indexes"]).indexes[1]
    assert unique_key.kind is IndexKind.UNIQUE
    assert unique_key.parts == (IndexPart(column="b", prefix=5), IndexPart(column="a"))


def test_a_charset_alone_means_its_default_collation(sql, define):
    defaults = sql.rows(
        "SELECT character_set_name, default_collate_name FROM information_schema.character_sets"
        " WHERE character_set_name <> 'binary'"
    )
    table = define(f"({', '.join(f'c_{name} CHAR(1) CHARSET {name}' for name, _ in defaults)})")
    assert [(column.charset, column.collation) for column in table.columns] == defaults


@pytest.mark.parametrize(
    ("body", "key"),
    [
        ("(a INT NOT NULL UNIQUE, b INT, c INT, PRIMARY KEY (c, b))", ["c", "b"]),
        ("(a TEXT, PRIMARY KEY (a(5)))", ["a"]),
        ("(a INT UNIQUE, b INT NOT NULL UNIQUE)", ["b"]),
        ("(a CHAR(9) NOT NULL, UNIQUE (a(3)))", []),
        ("(a INT NOT NULL, b INT AS (a) NOT NULL UNIQUE, UNIQUE ((a + 1)), KEY (a))", []),
    ],
)
def test_the_key_identifies_a_row(define, body, key):
    assert [column.name for column in define(body).key] == key


def test_foreign_keys_are_routed_or_left_out(sql, unique, define):
    sql.execute("CREATE TABLE p (id INT PRIMARY KEY)")
    sql.execute("CREATE TABLE q LIKE p")
    table = define(
        "(a INT, b INT CHECK (b > 0),"
        " CONSTRAINT fk FOREIGN KEY (a) REFERENCES p (id) ON DELETE SET NULL)"
    )
    assert table.foreign_keys == (
        ForeignKey(
            name="fk",
            columns=("a",),
            parent_schema=None,
            parent_table="p",
            parent_columns=("id",),
            on_delete="SET NULL",
        ),
    )
    assert table.foreign_keys[0].cascades
    routed, bare = TableName(unique, "routed"), TableName(unique, "bare")
    to_q = TableName(unique, "q")
    sql.execute(table.create_sql(routed, parent=lambda _: to_q, constraint_names=False))
    sql.execute(table.create_sql(bare, constraint_names=False))
    assert "REFERENCES `q` (`id`) ON DELETE SET NULL" in shown(sql, routed)
    assert "FOREIGN" not in shown(sql, bare)


def test_placement_is_dropped(define):
    partitioned = "(a INT) PARTITION BY HASH (a) (PARTITION p {})"
    placed = "TABLESPACE innodb_file_per_table"
    assert define(partitioned.format(placed)) == define(partitioned.format(""))
    assert define(f"(a INT) {placed} ENCRYPTION 'N' AUTOEXTEND_SIZE 4M") == define("(a INT)")


def test_labels_that_the_server_cannot_print_are_flagged(define):
    table = define("(a ENUM('é'), b ENUM('why?') CHARSET latin1, c SET('x😀'))")
    assert table.column("c").members == ("x?",)
    assert table.lossy == "c"
    assert define("(g TEXT AS (CONCAT('😀')))").lossy == "g"
    assert define("(d TEXT DEFAULT (_latin1 x'e9'))").lossy == "d"
    assert define("(g TEXT AS (CONCAT('é?')), d CHAR(4) DEFAULT '????')").lossy is None
    assert define(TABLES["text"]).lossy is None
    assert define(TABLES["bytes"]).lossy is None


def test_tidb_spells_the_same_table_differently(define):
    tidb = """CREATE TABLE `t` (
      `id` bigint(20) unsigned NOT NULL /*T![auto_rand] AUTO_RANDOM(5) */,
      `a` text DEFAULT NULL,
      `y` year(4) DEFAULT NULL,
      `n` int(11) DEFAULT 5,
      `c` char(2) COLLATE utf8_general_ci DEFAULT NULL,
      PRIMARY KEY (`id`) /*T![clustered_index] CLUSTERED */
    ) ENGINE=InnoDB DEFAULT CHARSET=utf8 COLLATE=utf8_bin /*T![auto_id_cache] AUTO_ID_CACHE=1 */"""
    assert parse_create_table(tidb) == define(
        "(id BIGINT UNSIGNED PRIMARY KEY, a TEXT, y YEAR, n INT DEFAULT 5,"
        " c CHAR(2) COLLATE utf8mb3_general_ci) COLLATE utf8mb3_bin"
    )


@pytest.mark.parametrize("text", ["", "CREATE VIEW v AS SELECT 1", "CREATE TABLE `t` (`a` int(x))"])
def test_anything_else_is_refused(text):
    with pytest.raises(Problem, match="cannot read the table definition"):
        parse_create_table(text)
