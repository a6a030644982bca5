"""The SQL tokenizer, the parsers and the renderer: only `Problem` escapes, and text round-trips.

An input is a byte that picks the sql_mode, then a statement. A real server judges, without running
it, whether that is SQL. If so, it must be read, and its rendering must be SQL that means the same.
"""

import contextlib
import functools
import random
import re

from dm_operator.mysql import tokens
from dm_operator.mysql.connection import Connection, Endpoint, SqlError
from dm_operator.mysql.ddl import statements
from dm_operator.mysql.ddl.parse import parse
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import parse_create_table
from dm_operator.mysql.tokens import Cursor, literal, scan, string_value, text_of
from dm_operator.problem import Problem
from dm_operator.sandbox.ports import LOOPBACK
from tests.support import edges
from tests.support.definitions import shown

MODES = (0, tokens.ANSI_QUOTES, tokens.NO_BACKSLASH_ESCAPES)
ROUTED = TableName("to`", "t'. \\x")
PIECE = re.compile(rb"\w+|/\*!?|\*/|.", re.DOTALL)


def seeds(server):
    """The statements that the tests run, and what a server prints of their tables."""
    from tests.mysql import test_ddl_parse, test_ddl_render, test_schema

    texts = [*test_ddl_parse.STATEMENTS, *(s for s in edges.statements() if "INSERT" not in s)]
    texts += [statement.format(t="`t`", d="d") for _, statement in test_ddl_render.CASES]
    with server.connect() as connection:
        connection.execute("SET sql_mode = ''")
        connection.execute("CREATE DATABASE printed")
        for name, body in test_schema.TABLES.items():
            table = TableName("printed", name)
            connection.execute(f"CREATE TABLE {table.sql} {body}")
            texts += [f"CREATE TABLE t {body}", shown(connection, table)]
        connection.execute("DROP DATABASE printed")
    context = {"port": server.port, "password": server.passwords["root"], "texts": texts}
    return [b"\0" + _encoded(text) for text in texts], context


def mutator(context):
    """Swaps in a few words of a seed, which gives valid SQL far more often than changing bytes."""
    donors = [PIECE.findall(_encoded(text)) for text in context["texts"]]

    def mutate(data, seed):
        choose, pieces = random.Random(seed), PIECE.findall(data)
        donor = choose.choice(donors)
        at, start = choose.randint(1, len(pieces) + 1), choose.randrange(len(donor))
        pieces[at : at + choose.randrange(4)] = donor[start : start + choose.randrange(8)]
        return b"".join(pieces)

    return mutate


@contextlib.contextmanager
def checker(context):
    login = Endpoint(host=LOOPBACK, port=context["port"], user="root", password=context["password"])
    with Connection(login, "source") as server:
        server.execute("USE sys")
        yield functools.partial(_check, server, server.dialect.number)


def _check(server, version, data):
    """Gives whether the input was SQL."""
    sql = data[1:].decode(errors="surrogateescape")
    mode = MODES[sum(data[:1]) % len(MODES)]
    dialect = {"sql_mode": mode, "server_version": version}
    valid = _is_sql(server, sql, mode)
    _quoting_is_undone(sql)
    with contextlib.suppress(Problem):
        parse_create_table.__wrapped__(sql).create_sql(ROUTED)
    with contextlib.suppress(Problem):
        found = list(scan(sql, **dialect))
        assert _bare(scan(text_of(found), **dialect)) == _bare(found), "tokens changed as text"
        valid = valid and not _lacks_columns(Cursor(found))
    with contextlib.suppress(*(() if valid else (Problem,))):
        statement = parse(sql, schema="d", **dialect)
        if isinstance(statement, statements.AlterTable | statements.CreateTable):
            rendered = statement.render(ROUTED, parent=lambda table: table)
            scratch = statement.render(ROUTED, parent=lambda table: table, scratch=True)
            if valid and scratch:
                assert _is_sql(server, scratch, mode), scratch
            if valid and rendered:
                assert _is_sql(server, rendered, mode), rendered
                again = parse(rendered, schema="elsewhere", **dialect)
                assert (again.table, _meaning(again)) == (ROUTED, _meaning(statement)), rendered
    return valid


def _is_sql(server, sql, mode):
    text = f"CONVERT(x'{_encoded(sql).hex()}' USING utf8mb4)"
    server.execute(f"SET sql_mode = {mode}, @text = {text}")
    if server.warning_count:  # not UTF-8
        return False
    try:
        server.execute("PREPARE never_run FROM @text")
    except SqlError as error:
        assert not error.transient, error  # noqa: PT017
        return False
    return True


def _lacks_columns(cursor):
    """The grammar allows such a table, but no server creates it."""
    if not cursor.take("CREATE TABLE IF NOT EXISTS", "CREATE TABLE"):
        return False
    cursor.qualified_name()
    return not cursor.at("(", "LIKE")


def _quoting_is_undone(text):
    name = Cursor(scan(quote(text)))
    assert (name.name(), name.done) == (text, True)
    printable = text.encode(errors="replace").decode()
    (string,) = scan(literal(printable))
    assert string_value(string) == printable


def _encoded(text):
    return text.encode(errors="surrogateescape")


def _bare(found):
    return [(token.kind, token.text) for token in found]


def _meaning(statement):
    return [(c.kind, c.name, c.new_name, c.link and c.link.table) for c in statement.clauses]
