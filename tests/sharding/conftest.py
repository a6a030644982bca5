import itertools

import pytest

from tests.sharding.merge import Merge

BODY = "(id INT PRIMARY KEY, sku VARCHAR(20), qty INT)"


@pytest.fixture
def merge(target, unique):
    """`merge(body, shards, mode=, target_body=)`: a new `Merge`, with every shard admitted."""
    serial, schemas = itertools.count(), []
    with target.connect() as sql:
        sql.execute("SET sql_mode = 'STRICT_ALL_TABLES'")

        def start(body=BODY, shards=("s1.t1", "s2.t1"), **options):
            schemas.append(f"{unique}_{next(serial)}")
            sql.execute(f"CREATE DATABASE {schemas[-1]} CHARSET utf8mb4")
            return Merge(sql, schemas[-1], body, shards, **options)

        yield start
        for schema in schemas:
            sql.execute(f"DROP DATABASE {schema}")
