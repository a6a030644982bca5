"""A short real binlog with an event of each kind, for tests and the fuzzer to damage."""

import struct
import zlib

from dm_operator.mysql.binlog.decoder import RowDecoder
from dm_operator.mysql.binlog.events import Rows
from dm_operator.mysql.binlog.parser import Parser
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import GtidSet, Position
from tests.mysql.mirror import schema_of

START = Position("binlog.000001", 4, GtidSet())
TABLE = TableName("damage", "t")
SCRIPT = f"""
CREATE TABLE t (id INT PRIMARY KEY, c CHAR(3), d DECIMAL(12,3), f FLOAT, t TIME(3), \
  dt DATETIME(6), ts TIMESTAMP, b BIT(9), e ENUM('a'), j JSON, KEY ((id + 1)))
INSERT INTO t VALUES (1, 'é', -1.5, 0.1, '-1:2:3.4', NOW(6), NOW(), 257, 'a', \
  JSON_OBJECT('a', JSON_ARRAY(1, 70000, 0.5e0, 1.50, NOW(), x'00'), 'b', '{"b" * 40}'))
SET binlog_row_value_options = PARTIAL_JSON, gtid_next = 'AUTOMATIC:tag'
UPDATE t SET j = JSON_SET(j, '$.b', 'c')
SET gtid_next = AUTOMATIC
XA START 'damage'
UPDATE t SET c = NULL, j = NULL
XA END 'damage'
XA PREPARE 'damage'
XA COMMIT 'damage'
SET binlog_transaction_compression = ON
DELETE FROM t
"""


def record(source):
    """The events of one binlog file, and the schema of its table."""
    with source.connect() as conn:
        conn.execute("CREATE DATABASE damage")
        conn.execute("USE damage")
        events = logged(source, conn, SCRIPT.strip().splitlines())
        schema = schema_of(conn, TABLE)
        conn.execute("DROP DATABASE damage")
    return events, schema


def logged(source, conn, statements):
    """The events of a binlog file that holds these statements."""
    conn.execute("FLUSH BINARY LOGS")
    file = conn.rows("SHOW BINARY LOGS")[-1][0]
    for statement in (*statements, "FLUSH BINARY LOGS"):
        conn.execute(statement)
    data, at, events = (source.data / file).read_bytes(), 4, []
    while at < len(data):
        events.append(data[at : (at := at + struct.unpack_from("<I", data, at + 9)[0])])
    return events


def replay(events, schema, seen):
    parser = Parser(START)
    for data in events:
        for event in parser.feed(data):
            if isinstance(event, Rows):
                event = RowDecoder(event.table, schema).decode(event)
            seen.append(event)
    return seen


def sealed(unsummed):
    """With a right size and checksum, as damage would have on a source without checksums."""
    data = unsummed[:9] + struct.pack("<I", len(unsummed) + 4) + unsummed[13:]
    return data + struct.pack("<I", zlib.crc32(data))
