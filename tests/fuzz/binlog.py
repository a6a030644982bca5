"""The binlog parser and row decoder: only `Problem` escapes, and no value breaks out of its place.

An input is a byte that picks the table, then events. Their sizes and checksums are repaired, so
that damage gets in.
"""

import contextlib

from dm_operator.mysql.schema import parse_create_table
from dm_operator.mysql.tokens import Cursor, scan
from dm_operator.problem import Problem
from tests.mysql.binlog_sample import TABLE, logged, record, replay, sealed
from tests.support.definitions import shown
from tests.support.edges import statements, table_names

SEPARATOR = b"\n--event--\n"
BEGINNINGS = (33, 34, 42)
LARGEST_EVENT = 2000


def seeds(server):
    """Each transaction of the sample, and of the edge values of every type."""
    (description, *events), schema = record(server)
    definitions = [schema.create_sql(TABLE)]
    inputs = [_input(0, transaction) for transaction in _transactions(events)]
    with server.connect() as connection:
        edges = logged(server, connection, statements("fuzz"))
        for table in table_names(connection, "fuzz"):
            mapped = b"\0%c%b\0" % (len(table.table.encode()), table.table.encode())
            found = [t for t in _transactions(edges) if any(mapped in event for event in t)]
            inputs += [_input(len(definitions), transaction) for transaction in found]
            definitions.append(shown(connection, table))
        connection.execute("DROP DATABASE fuzz")
    return inputs, {"description": description.hex(), "definitions": definitions}


def _transactions(events):
    transactions = [[]]
    for event in events:
        if event[4] in BEGINNINGS:
            transactions.append([])
        if len(event) <= LARGEST_EVENT:
            transactions[-1].append(event)
    return transactions


def _input(table, events):
    return bytes([table]) + SEPARATOR.join(event[:-4] for event in events)


@contextlib.contextmanager
def checker(context):
    description = bytes.fromhex(context["description"])
    schemas = [parse_create_table(text) for text in context["definitions"]]

    def check(data):
        """Gives the number of rows that were decoded."""
        schema, seen = schemas[sum(data[:1]) % len(schemas)], []
        try:
            replay([description, *map(sealed, data[1:].split(SEPARATOR))], schema, seen)
        except Problem as problem:
            assert not problem.transient, "damage would be retried for ever"  # noqa: PT017
        changes = [change for item in seen if isinstance(item, list) for change in item]
        for image in {image for change in changes for image in change if image}:
            _stays_in_place([value or b"DEFAULT" for value in image], len(schema.writable))
        return len(changes)

    yield check


def _stays_in_place(values, width):
    """Damage can change a value, but never end its quotes, open a comment or add a column."""
    sql = b"(%b)" % b",".join(values)
    cursor = Cursor(scan(sql.decode("latin1")))
    assert (len(cursor.items()), cursor.done) == (width, True), sql
