"""A TiDB for the replication tests' target, or else a MySQL that is taken for one.

DM_TEST_TIDB=HOST:PORT names a real TiDB on this machine, whose root has no password.
DM_TEST_TIDB=dialect has the product speak to MySQL as to TiDB, wherever MySQL accepts that.
"""

import contextlib
import os
import re
import secrets
from dataclasses import replace

import pytest

from dm_operator.api.status import Outcome
from dm_operator.mysql import connection
from dm_operator.mysql.connection import Connection, Endpoint
from dm_operator.mysql.dialects import dialect_of
from dm_operator.sandbox.mysql import PRIVILEGES

CHOICE = os.environ.get("DM_TEST_TIDB", "")
TIDB = dialect_of("8.0.11-TiDB-v8.5.1")
# MySQL has neither those views nor those variables. It does have an implicit TIMESTAMP default,
# and rounds a FLOAT's default when it shows one.
ON_MYSQL = replace(
    TIDB,
    source=replace(TIDB.source, rounds_floats=True),
    target=replace(TIDB.target, sessions="information_schema.processlist", ddl_jobs=None),
    session={},
    variables={n: None for n in TIDB.variables if n.startswith(("lc_", "default_", "sql_"))},
)

_REFUSAL = re.compile(r"whose text TiDB would not store|has an? [a-z -]+, which TiDB lacks")
_LACKING = [
    (r"^(CREATE TABLE|INSERT INTO|UPDATE|DELETE FROM) (text_(latin1|gbk|utf16)|shapes)\b.*", ""),
    (r" CHARACTER SET latin1| INVISIBLE", ""),
    (r"g POINT", "g BLOB"),
]
EDGES_WITHOUT = _LACKING if CHOICE else []
stops_at_refused_ddl = pytest.mark.skipif(
    bool(CHOICE), reason="where TiDB refuses an ALTER, the table is copied again"
)
converts_to_latin1 = pytest.mark.skipif(bool(CHOICE), reason="latin1 is refused for TiDB")
OUTCOME_WITH_JSON = Outcome.INCONCLUSIVE if CHOICE else Outcome.MATCH


def skip_if_refused(report):
    """A test that needs what the product refuses for TiDB cannot run there."""
    if CHOICE and report.failed and (found := _REFUSAL.search(report.longreprtext)):
        report.outcome = "skipped"
        report.longrepr = (report.location[0], report.location[1], f"refused: {found[0]}")


@contextlib.contextmanager
def taken_for_tidb(server):
    with server.connect() as root:
        root.execute("GRANT PROCESS, TRIGGER ON *.* TO dm")
    log_in = Connection._log_in

    def logging_in(self, *arguments):
        log_in(self, *arguments)
        if (self.endpoint.port, self.endpoint.user) == (server.port, "dm"):
            self.raw.server_version = "forced"

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Connection, "_log_in", logging_in)
        patch.setattr(
            connection, "dialect_of", lambda v: ON_MYSQL if v == "forced" else dialect_of(v)
        )
        yield server


class RealTiDB:
    version, role = "tidb", "target"

    def __init__(self, address):
        self.host, _, port = address.rpartition(":")
        self.port, self.passwords = int(port), {"root": "", "dm": secrets.token_hex(12)}
        self._user = f"dm_{secrets.token_hex(4)}"
        with self.connect() as root:
            root.execute(f"CREATE USER {self._user} IDENTIFIED BY %s", [self.passwords["dm"]])
            root.execute(f"GRANT {PRIVILEGES['target']}, PROCESS ON *.* TO {self._user}")

    def endpoint(self, user="root"):
        name = self._user if user == "dm" else user
        return Endpoint(host=self.host, port=self.port, user=name, password=self.passwords[user])

    def connect(self, user="root"):
        return Connection(self.endpoint(user), "target")
