"""Random statements for whatever tables a session's database has. The server refuses some."""

import itertools
import re

ZONE = "Far/Away"
SETTINGS = {
    "time_zone": ["'+00:00'", "'+09:00'", "'-03:30'", "DEFAULT", f"'{ZONE}'"],
    "sql_mode": [
        "''",
        "DEFAULT",
        "DEFAULT",
        "'ANSI'",
        "'NO_BACKSLASH_ESCAPES,STRICT_ALL_TABLES'",
        "'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO'",
        "'TIME_TRUNCATE_FRACTIONAL,PAD_CHAR_TO_FULL_LENGTH'",
    ],
    "collation_connection": ["utf8mb4_0900_ai_ci", "latin1_swedish_ci", "utf8mb4_bin"],
    "character_set_client": ["utf8mb4", "utf8mb4", "latin1"],
    "explicit_defaults_for_timestamp": ["ON", "ON", "OFF"],
    "lc_time_names": ["en_US", "en_US", "de_DE"],
    "auto_increment_increment": ["1", "1", "7"],
    "foreign_key_checks": ["1", "1", "1", "0"],
    "binlog_transaction_compression": ["OFF", "OFF", "ON"],
    "sql_generate_invisible_primary_key": ["OFF", "OFF", "OFF", "ON"],
}
_TEXTS = ["''", "'a'", "'A '", "'é'", "'12abc'", "'it''s'", "'7'", "REPEAT('xy', 20)"]
_MOMENTS = ["'2020-01-15 23:30:00.678'", "'2021-07-01 00:30:00'", "NOW(3)", "'0000-00-00'"]
_NUMBERS = ["0", "1", "-1", "7", "127", "300", "1.2345678", "-0.005", "70000"]
_TYPES = {
    **dict.fromkeys(
        ["INT", "TINYINT", "BIGINT UNSIGNED", "DECIMAL(8,3)", "DECIMAL(4,1)"], _NUMBERS
    ),
    **dict.fromkeys(["FLOAT", "DOUBLE", "BIT(9)"], _NUMBERS),
    **dict.fromkeys(["VARCHAR(50)", "VARCHAR(3)", "CHAR(5)", "TEXT", "VARBINARY(50)"], _TEXTS),
    **dict.fromkeys(["VARCHAR(50) CHARSET latin1", "VARCHAR(9) COLLATE utf8mb4_bin"], _TEXTS),
    **dict.fromkeys(["ENUM('a','7','é')", "ENUM('é','a')", "SET('a','7')", "BINARY(4)"], _TEXTS),
    **dict.fromkeys(["TIMESTAMP", "TIMESTAMP(2)", "DATETIME", "DATETIME(3)", "DATE"], _MOMENTS),
    "JSON": ["'[1, 2.0]'", "JSON_OBJECT('a', 1.50)", "'7'"],
}
_CHECKED = re.compile(r"JSON +NOT NULL|(MODIFY|CHANGE) [^,]* JSON|CHECK \(")
_COMPUTED = ["CONNECTION_ID()", "DATABASE()", "CURRENT_DATE", "1 + 1", "DAYNAME(NOW())"]


def define_zone(connection):
    """One with daylight saving, which only this server knows."""
    if not connection.rows("SELECT 1 FROM mysql.time_zone_name WHERE name = %s", [ZONE]):
        for table, rows in {
            "time_zone": "(900, 'N')",
            "time_zone_name": f"('{ZONE}', 900)",
            "time_zone_transition_type": "(900, 0, 3600, 0, 'W'), (900, 1, 7200, 1, 'S')",
            "time_zone_transition": "(900, 1616893200, 1), (900, 1635642000, 0)",
        }.items():
            connection.execute(f"INSERT INTO mysql.{table} VALUES {rows}")


class Statements:
    def __init__(self, rng, connection):
        self.rng = rng
        self.connection = connection
        self._numbers = itertools.count(1)

    def next(self):
        """Some statements that belong together."""
        tables = sorted(name for (name,) in self.connection.rows("SHOW TABLES"))
        if len(tables) < 2:
            return self.create(tables, None, [])
        table = self.rng.choice(tables)
        columns = [
            (name, kind)
            for name, kind, *_, extra in self.connection.rows(f"SHOW COLUMNS IN {table}")
            if "GENERATED" not in extra.upper().replace("DEFAULT_GENERATED", "")
            and name != "my_row_id"
        ]
        weights = {
            self.insert: 30,
            self.update: 14,
            self.delete: 6,
            self.transaction: 6,
            self.alter: 22,
            self.online: 3,
            self.setting: 10,
            self.create: 4 if len(tables) < 5 else 0,
            self.rearrange: 4,
        }
        (make,) = self.rng.choices(list(weights), list(weights.values()))
        made = make(tables, table, columns) if columns else [f"DROP TABLE {table}"]
        # MariaDB keeps rows that break a new CHECK, such as the one that stands for JSON.
        unchecked = self.connection.dialect.source.json_is_text and _CHECKED.search(" ".join(made))
        return self.unportable() or ([] if unchecked else made)

    def unportable(self):
        """Statements that drop the tables whose unique keys only MariaDB can have."""
        query = (
            "SELECT DISTINCT table_name FROM information_schema.statistics "
            "WHERE table_schema = DATABASE() AND index_type = 'HASH'"
        )
        tables = self.connection.rows(query)
        return ["SET foreign_key_checks = 0", *(f"DROP TABLE {t}" for (t,) in tables)] * bool(
            tables
        )

    def setting(self, *_):
        name = self.rng.choice(list(SETTINGS))
        return [f"SET {name} = {self.rng.choice(SETTINGS[name])}"]

    def create(self, tables, *_):
        pick, name = self.rng.choice, self._name("t")
        if tables and self.rng.random() < 0.25:
            model = pick(tables)
            return [f"CREATE TABLE {name} {pick(['LIKE', 'AS SELECT * FROM'])} {model}"]
        key = pick(
            ["INT PRIMARY KEY", "INT AUTO_INCREMENT PRIMARY KEY", "CHAR(9) PRIMARY KEY", "INT"]
        )
        parts = [f"id {key}", *(self._column() for _ in range(self.rng.randint(1, 3)))]
        options = pick(["", "", "CHARSET latin1", "COLLATE utf8mb4_bin", "PARTITION BY KEY (id)"])
        if tables and self.rng.random() < 0.4:
            action = pick(["CASCADE", "SET NULL"])
            parts.append(
                f"up INT, FOREIGN KEY (up) REFERENCES {pick([*tables, name])} (id) "
                f"ON DELETE {action} ON UPDATE {action}"
            )
        return [f"CREATE TABLE {name} ({', '.join(parts)}) {options}"]

    def insert(self, _, table, columns):
        given = [c for c in columns if c[0] in ("id", "up") or self.rng.random() < 0.7] or columns
        rows = (", ".join(self._value(*c) for c in given) for _ in range(self.rng.randint(1, 8)))
        verb = self.rng.choice(["INSERT", "INSERT IGNORE", "INSERT IGNORE", "REPLACE"])
        names = ", ".join(name for name, _ in given)
        return [f"{verb} INTO {table} ({names}) VALUES ({'), ('.join(rows)})"]

    def update(self, _, table, columns):
        column = self.rng.choice(columns)
        change = f"{column[0]} = {self._value(*column)}"
        return [f"UPDATE IGNORE {table} SET {change} WHERE {self._some(columns)}"]

    def delete(self, _, table, columns):
        return [f"DELETE FROM {table} WHERE {self._some(columns)}"]

    def transaction(self, *where):
        first, second = (self.rng.choice([self.insert, self.update, self.delete]) for _ in range(2))
        undone = ["SAVEPOINT s", *self.insert(*where), "ROLLBACK TO s"]
        return ["BEGIN", *first(*where), *undone, *second(*where), "COMMIT"]

    def alter(self, _, table, columns):
        clauses = [self._clause(table, columns) for _ in range(self.rng.choice([1, 1, 1, 2]))]
        return [f"ALTER TABLE {table} {', '.join(clauses)}"]

    def online(self, _, table, columns):
        """As the tools do it, with another session's settings for the copy."""
        children = (
            "SELECT 1 FROM information_schema.referential_constraints "
            "WHERE constraint_schema = DATABASE() AND referenced_table_name = %s"
        )
        if self.connection.rows(children, [table]):  # they would follow the table that is put aside
            return []
        ghost, old = self.rng.choice([("gho", "del"), ("new", "old")])
        ghost, old, names = f"_{table}_{ghost}", f"_{table}_{old}", ", ".join(c for c, _ in columns)
        retyped = f"MODIFY {self.rng.choice(columns)[0]} {self.rng.choice(list(_TYPES))}"
        clause = self.rng.choice(
            [f"ADD {self._column()}", retyped, f"ADD UNIQUE ({columns[-1][0]})"]
        )
        return [
            f"CREATE TABLE {ghost} LIKE {table}",
            f"ALTER TABLE {ghost} {clause}",
            *self.setting(),
            f"INSERT IGNORE INTO {ghost} ({names}) SELECT {names} FROM {table}",
            f"RENAME TABLE {table} TO {old}, {ghost} TO {table}",
            f"DROP TABLE {old}",
        ]

    def rearrange(self, tables, table, _):
        other, new = self.rng.choice(tables), self._name("t")
        collation = self.rng.choice(["latin1_bin", "utf8mb4_0900_as_cs", "utf8mb3_general_ci"])
        return [
            self.rng.choice(
                [
                    f"TRUNCATE {table}",
                    f"DROP TABLE {table}",
                    f"RENAME TABLE {table} TO {new}",
                    f"RENAME TABLE {table} TO {new}, {other} TO {table}, {new} TO {other}",
                    f"ALTER TABLE {table} RENAME TO {new}, ADD {self._column()}",
                    f"ALTER DATABASE COLLATE {collation}",
                    f"OPTIMIZE TABLE {table}",
                    "FLUSH BINARY LOGS",
                ]
            )
        ]

    def _clause(self, table, columns):
        pick = self.rng.choice
        (column, _), (other, _), kind = pick(columns), pick(columns), pick(list(_TYPES))
        place = pick(["", "", "FIRST", f"AFTER {other}"])
        return pick(
            [
                *[f"ADD {self._column()} {place}"] * 4,
                *[f"MODIFY {column} {kind} {pick(['', 'NULL', 'NOT NULL'])} {place}"] * 3,
                f"ADD {self._name('c')} VARCHAR(64) DEFAULT ({pick(_COMPUTED)})",
                f"ADD {self._name('c')} TIMESTAMP DEFAULT NOW() ON UPDATE NOW()",
                f"ADD {self._name('c')} INT AS (LENGTH({column})) {pick(['STORED', 'VIRTUAL'])}",
                f"ADD {self._name('c')} INT AUTO_INCREMENT UNIQUE",
                f"DROP {column}",
                f"DROP {column}",
                f"CHANGE {column} {self._name('c')} {kind}",
                f"RENAME COLUMN {column} TO {other}, RENAME COLUMN {other} TO {column}",
                f"ALTER {column} SET DEFAULT {pick(_NUMBERS)}",
                f"ALTER {column} DROP DEFAULT",
                f"ADD {pick(['INDEX', 'UNIQUE', 'PRIMARY KEY'])} ({column})",
                f"DROP {pick(['PRIMARY KEY', f'INDEX {column}', f'FOREIGN KEY {table}_ibfk_1'])}",
                f"ADD {pick(['', f'CONSTRAINT {column}k'])} CHECK ({column} <> 12345)",
                f"DROP CHECK {table}_chk_1",
                f"CONVERT TO CHARACTER SET {pick(['latin1', 'utf8mb4', 'DEFAULT'])}",
                f"DEFAULT CHARSET {pick(['latin1', 'utf8mb4'])}",
                pick(["ENGINE = InnoDB", "AUTO_INCREMENT = 500", "COMMENT 'é'"]),
            ]
        )

    def _column(self):
        kind = self.rng.choice(list(_TYPES))
        plain = [value for value in _TYPES[kind] if "(" not in value]
        rest = self.rng.choice(["", "", "NOT NULL", f"DEFAULT {self.rng.choice(plain)}"])
        return f"{self._name('c')} {kind} {rest}"

    def _value(self, name, kind):
        if name in ("id", "up"):
            return str(self.rng.randrange(30))
        family = next((v for k, v in _TYPES.items() if k[:4].lower() == kind[:4]), _NUMBERS)
        return self.rng.choice([*family, "NULL", "DEFAULT"])

    def _some(self, columns):
        return f"CRC32(IFNULL({self.rng.choice(columns)[0]}, '')) % 4 = {self.rng.randrange(4)}"

    def _name(self, prefix):
        return f"{prefix}{next(self._numbers)}"
