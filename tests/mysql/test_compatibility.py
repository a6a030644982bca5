"""`holds`, against what a real server does with each type's extreme values."""

import itertools
from dataclasses import replace

import pytest

from dm_operator.mysql.compatibility import holds
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import parse_create_table
from tests.support.definitions import shown

EXTREMES = {
    "TINYINT": ["-128", "127"],
    "TINYINT UNSIGNED": ["0", "255"],
    "SMALLINT": ["-32768", "32767"],
    "INT": ["-2147483648", "2147483647"],
    "INT UNSIGNED": ["0", "4294967295"],
    "BIGINT": ["-9223372036854775808", "9223372036854775807"],
    "DECIMAL(9,0)": ["-999999999", "999999999"],
    "DECIMAL(12,2)": ["-9999999999.99", "0.01"],
    "DECIMAL(12,4)": ["-99999999.9999", "0.0001"],
    "DECIMAL(16,4)": ["-999999999999.9999", "0.0001"],
    "FLOAT": ["-1.5e0", "1.7014118346046923e38"],
    "DOUBLE": ["0.1e0", "1e308"],
    "CHAR(3) CHARSET latin1": ["_latin1 x'808080'"],
    "VARCHAR(3) CHARSET latin1": ["_latin1 x'808080'", "'a '"],
    "VARCHAR(3) CHARSET utf8mb3": ["'名名名'", "'a '"],
    "VARCHAR(3)": ["'😀😀😀'", "'a '"],
    "VARCHAR(64)": ["REPEAT('😀', 64)", "'a '"],
    "VARCHAR(255)": ["REPEAT('😀', 255)", "'a '"],
    "TINYTEXT CHARSET latin1": ["REPEAT(_latin1 x'80', 255)", "'a '"],
    "TINYTEXT": ["REPEAT('a', 255)", "'😀 '"],
    "TEXT": ["REPEAT('a', 65535)", "'😀 '"],
    "BINARY(2)": ["x'ff00'"],
    "BINARY(3)": ["x'ff0000'"],
    "VARBINARY(3)": ["x'ff'", "x'ffffff'"],
    "BLOB": ["REPEAT(x'ff', 65535)"],
    "DATE": ["'1000-01-01'", "'9999-12-31'"],
    "DATETIME": ["'9999-12-31 23:59:59'"],
    "DATETIME(3)": ["'1000-01-01 00:00:00.001'"],
    "TIME": ["'-838:59:59'"],
    "TIME(6)": ["'00:00:00.000001'"],
}
FAMILIES = [("INT", "DEC", "FLOAT", "DOUBLE"), ("CHAR", "TEXT"), ("BINARY", "BLOB"), ("DATE",)]


def family(type_):
    return next((words for words in FAMILIES if any(word in type_ for word in words)), None)


def test_a_column_holds_another_exactly_when_its_extremes_survive(target, unique):
    table, types = TableName(unique, "t"), list(EXTREMES)
    with target.connect() as sql:
        sql.execute(f"CREATE DATABASE {unique} CHARSET utf8mb4")
        sql.execute("SET sql_mode = 'STRICT_ALL_TABLES'")
        definitions = ", ".join(f"c{n} {type_}" for n, type_ in enumerate(types))
        sql.execute(f"CREATE TEMPORARY TABLE {table} ({definitions})")
        columns = dict(zip(types, parse_create_table(shown(sql, table)).columns, strict=True))
        sql.execute(f"INSERT INTO {table} VALUES ()")

        def stored(type_, value):
            name = columns[type_].name
            try:
                sql.execute(f"UPDATE {table} SET {name} = {value}")
            except SqlError:
                return None
            exact = {"FLOAT": f"{name} + 0e0", "DATE": f"CAST({name} AS DATETIME)"}
            return sql.value(f"SELECT {exact.get(type_, name)} FROM {table}")

        for into, out_of in itertools.product(types, repeat=2):
            survives = family(into) == family(out_of) and all(
                stored(into, value) == stored(out_of, value) is not None
                for value in EXTREMES[out_of]
            )
            assert holds(columns[into], columns[out_of]) == survives, f"{out_of} into {into}"


def column(definition):
    return parse_create_table(f"CREATE TABLE `t` (`c` {definition})").columns[0]


@pytest.mark.parametrize(
    ("wider", "narrower"),
    [
        ("int", "int NOT NULL"),
        ("enum('a','b','c')", "enum('a','b')"),
        ("set('a','b')", "set('a')"),
        ("bit(9)", "bit(8)"),
        ("smallint", "year"),
        ("timestamp(3)", "timestamp"),
        ("geometry", "point SRID 4326"),
        ("geomcollection", "multipoint"),
        ("longtext", "longtext CHARACTER SET latin1"),
        ("double", "double(8,2)"),
    ],
)
def test_widening_goes_one_way(wider, narrower):
    assert holds(column(wider), column(narrower))
    assert not holds(column(narrower), column(wider))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("enum('a','b')", "enum('b','a')"),
        ("enum('a')", "varchar(9)"),
        ("enum('a')", "set('a')"),
        ("datetime", "timestamp"),
        ("json", "longtext"),
        ("point SRID 0", "point SRID 4326"),
        ("int", "int GENERATED ALWAYS AS ((`a` + 1)) VIRTUAL"),
        ("int GENERATED ALWAYS AS ((`a` + 2)) VIRTUAL", "int GENERATED ALWAYS AS ((`a` + 1))"),
        tuple(f"text GENERATED ALWAYS AS (concat(`a`,'{gap}',`b`))" for gap in (",", ", ")),
    ],
)
def test_a_change_of_meaning_is_held_neither_way(one, other):
    assert not holds(column(one), column(other))
    assert not holds(column(other), column(one))
    assert holds(column(one), replace(column(one), name="other", comment="differs"))


def test_a_formula_may_be_spelled_as_tidb_does():
    mysql, tidb = "((`a` + pow(`b`,2)))", "(`a` + pow(`b`, 2))"
    assert holds(*(column(f"int GENERATED ALWAYS AS {formula}") for formula in (tidb, mysql)))
