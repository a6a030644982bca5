"""Predicates and orderings over literals agree with the server's own indexes."""

import random
from itertools import pairwise

import pytest

from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.values import literals
from dm_operator.mysql.values.compare import exact_match, orderable, ordered
from dm_operator.mysql.values.select import RowReader
from tests.mysql.mirror import schema_of, selected
from tests.support.random_tables import SEEDS, RandomTable


@pytest.mark.full_after_first
@pytest.mark.parametrize("seed", SEEDS)
def test_literals_find_and_order_rows_as_the_index_does(session, unique, seed):
    name = TableName(unique, "t")
    table = RandomTable(random.Random(seed), name, width=30)
    session.execute(table.create_sql)
    session.execute(table.insert(14))
    schema = schema_of(session, name)
    reader = RowReader(schema)
    for index, column in enumerate(schema.writable):
        if not orderable(column):
            continue
        subject = quote(column.name)
        session.execute(f"ALTER TABLE t ADD KEY k{index} ({subject})")
        source = f"FROM t FORCE INDEX (k{index}) WHERE {subject}"
        rows = reader.read(session, f"SELECT {reader.select_list} FROM t")
        by_id = {int(row[0]): row[index] for row in rows if row[index] != literals.NULL}
        listed = session.rows(f"SELECT id FROM t FORCE INDEX (k{index}) ORDER BY {subject}, id")
        values = [by_id[row] for (row,) in listed if row in by_id]
        bounds = [ordered(column, value) for value in values]
        for low, high in pairwise(bounds):
            assert session.value(b"SELECT %b <= %b" % (low, high)) == 1, column
        for value, bound in zip(values, bounds, strict=True):
            for sign, given in [(b"=", value), (b">", bound), (b"<=", bound)]:
                query = b"SELECT COUNT(*) %b %b %b" % (source.encode(), sign, given)
                verdicts = b" + ".join(b"(%b %b %b)" % (other, sign, bound) for other in bounds)
                assert session.value(query) == session.value(b"SELECT " + verdicts), (column, query)
            query = b"SELECT id %b = %b" % (source.encode(), value)
            assert session.rows(b"EXPLAIN FORMAT=TRADITIONAL " + query)[0][4] in ("const", "ref")


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("VARCHAR(9) COLLATE utf8mb4_general_ci", ["'a'", "'A'", "'á'", "'a '", "''"]),
        (
            "LONGTEXT CHARSET latin1",
            [f"REPEAT('{text}', 40000)" for text in ("é''", "É''", r"\\''")],
        ),
        ("DOUBLE", ["0e0", "-0e0", "5e-324"]),
        ("FLOAT", ["16777216", "16777218"]),
        ("BIGINT UNSIGNED", [str(2**64 - 1), str(2**64 - 2)]),
        ("ENUM('1', '0', '')", ["0", "1", "2", "3"]),
        (f"SET({','.join(repr(str(n)) for n in range(64))})", [str(2**63), str(2**63 + 1), "0"]),
        ("DATE", ["'0000-00-00'", "'2023-02-31'", "'2023-03-03'"]),
        (
            "JSON",
            ["'1'", "'1.0'", "'null'", "JSON_ARRAY(DATE'2024-01-01')", """'["2024-01-01"]'"""],
        ),
    ],
)
def test_an_exact_match_tells_near_values_apart(session, unique, kind, values):
    session.execute(f"CREATE TABLE t (id SERIAL, c {kind})")
    session.execute(f"INSERT INTO t (c) VALUES (NULL), ({'), ('.join(values)})")
    name = TableName(unique, "t")
    schema = schema_of(session, name)
    rows = selected(session, name, schema)
    assert len(rows) == len(values) + 1
    for row, value in rows:
        where = exact_match(schema.columns[1], value)
        assert session.rows(b"SELECT id FROM t WHERE " + where) == [(int(row),)]
