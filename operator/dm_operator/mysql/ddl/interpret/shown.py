"""SHOW CREATE TABLE of any dialect, read by the same rules as the statements that led to it."""

import re
from dataclasses import replace
from functools import lru_cache

from dm_operator.mysql.ddl.interpret.columns import OLD_FRACTIONS
from dm_operator.mysql.ddl.interpret.reading import Reading, unportable
from dm_operator.mysql.ddl.interpret.tables import created
from dm_operator.mysql.ddl.parse import parse
from dm_operator.mysql.ddl.statements import CreateTable
from dm_operator.mysql.dialects import SourceDialect
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import Column, TableSchema, parse_create_table
from dm_operator.mysql.schema.model import UNPORTABLE
from dm_operator.mysql.tokens import literal
from dm_operator.problem import Problem

_OLD_FRACTIONS = re.compile(r"(?<=\([1-6]\) )/\* mariadb-5\.3 \*/")


@lru_cache(maxsize=4096)
def respelled(text: str, name: TableName, dialect: SourceDialect) -> str:
    """As MySQL 8 would mean the same. If it could not, `TableSchema.unportable` says why."""
    try:
        schema = _read(_OLD_FRACTIONS.sub(OLD_FRACTIONS, text), name.schema, dialect)
    except Problem as problem:
        why = problem.message if problem.reason == "UnsupportedSchema" else "it cannot be read"
        nothing = (Column(name="unread", type="int"),)
        schema = TableSchema(columns=nothing, options=((UNPORTABLE, literal(why)),))
    return schema.create_sql(name, parent=lambda key: key.parent)


def essence(text: str) -> TableSchema:
    """Without what a server prints in its own way: expressions, comments, and checks' names."""
    try:
        schema = _read(text, "", SourceDialect())
    except Problem:
        schema = parse_create_table(text)
    columns = (
        replace(
            column,
            generated=column.generated and "()",
            default="()" if (column.default or "").startswith("(") else column.default,
            comment="",
        )
        for column in schema.columns
    )
    indexes = (
        replace(i, parts=tuple(replace(p, expression=p.expression and "()") for p in i.parts))
        for i in schema.indexes
    )
    checks = (replace(c, name=str(n), expression="") for n, c in enumerate(schema.checks))
    return replace(schema, columns=tuple(columns), indexes=tuple(indexes), checks=tuple(checks))


def _read(text: str, database: str, dialect: SourceDialect) -> TableSchema:
    statement = parse(text, schema=database, server_version=999999)
    if not isinstance(statement, CreateTable):
        raise unportable("the definition of a view")
    schema = created(statement, Reading(dialect=dialect))
    return replace(schema, foreign_keys=statement.foreign_keys)
