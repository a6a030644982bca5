"""What a release left behind, as files, and how it is put back on fresh servers.

- `one.sql` and `two.sql` have every statement that each source ran. A replay gives the same GTIDs.
- `resources.yaml` has the DMTasks and DMSources from the API server's etcd, with their UIDs.
- `etcd.yaml` has the records under /dm/, each with its revision, since other records cite those.
- `ledger.yaml` has the target's `dm_operator` schema, and `target.yaml` the migrated tables.
"""

import base64
import contextlib
import http.client
import json
import re
import socket
from pathlib import Path

import yaml

from dm_operator.mysql.names import TableName, quote
from dm_operator.sandbox.ports import LOOPBACK
from tests.upgrade.installation import STATES

HERE = Path(__file__).parent
RECORDINGS = sorted(path for path in HERE.glob("v[0-9]*") if path.is_dir())

_RESOURCES = "/registry/dm-operator.dev/"
_LEASE_SECONDS = 3


def read(recording, name):
    return yaml.safe_load((recording / f"{name}.yaml").read_bytes())


def save(installation, histories, recording):
    """`histories` has each source's statements. The release must have just been killed."""
    files = {
        "etcd": _records(installation.etcd),
        "resources": _resources(installation.storage),
        "ledger": _dump(installation.target, ["dm_operator"]),
        "target": _dump(installation.target, STATES),
    }
    recording.mkdir()
    for name, content in files.items():
        text = yaml.dump(
            content,
            Dumper=_Dumper,
            sort_keys=False,
            allow_unicode=True,
            default_flow_style=None,
            width=10**6,
        )
        (recording / f"{name}.yaml").write_text(text, encoding="utf-8")
    for name, statements in histories.items():
        text = "".join(f"{statement};\n" for statement in statements)
        (recording / f"{name}.sql").write_text(text, encoding="utf-8")


def restore(installation, recording):
    for name, source in installation.sources.items():
        with source.connect() as connection:
            for statement in (recording / f"{name}.sql").read_text(encoding="utf-8").splitlines():
                connection.execute(statement)
    _load(installation.target, read(recording, "ledger") | read(recording, "target"))
    # Past the API, which would give each resource another UID, and drop its status.
    for key, resource in read(recording, "resources").items():
        _call(installation.storage, "kv/put", _pair(key, json.dumps(resource)))
    _put_records(installation.etcd, read(recording, "etcd"))


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text):
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def _resources(storage):
    resources = {key: write.json for key, write in storage.read(_RESOURCES).items()}
    for resource in resources.values():
        del resource["metadata"]["managedFields"]  # the API server's own, and most of the text
    return resources


def _records(etcd):
    found = _call(etcd, "kv/range", {"key": _encoded("/dm/"), "range_end": _encoded("/dm0")})
    records = {}
    for pair in found["kvs"]:
        value = base64.b64decode(pair["value"]).decode()
        if "lease" in pair:  # the leader is named after its host
            value = value.replace(f'"{socket.gethostname()}-', '"operator-')
        records[base64.b64decode(pair["key"]).decode()] = {
            "revision": int(pair["mod_revision"]),
            "leased": "lease" in pair,
            "value": value,
        }
    return records


def _put_records(etcd, records):
    """Each at its own revision. The dead processes' lease runs out as the new ones start."""
    lease = _call(etcd, "lease/grant", {"TTL": _LEASE_SECONDS})["ID"]
    last = max(record["revision"] for record in records.values())
    for revision in range(etcd.revision() + 1, last + 1):
        puts = [
            _pair(key, record["value"]) | ({"lease": lease} if record["leased"] else {})
            for key, record in records.items()
            if record["revision"] == revision
        ]
        _call(etcd, "lease/keepalive", {"ID": lease})
        requests = [{"request_put": put} for put in puts or [_pair("/filler", "")]]
        done = _call(etcd, "kv/txn", {"success": requests})
        assert int(done["header"]["revision"]) == revision


def _call(etcd, method, body):
    with contextlib.closing(http.client.HTTPConnection(LOOPBACK, etcd.port)) as connection:
        connection.request("POST", f"/v3/{method}", json.dumps(body))
        response = connection.getresponse()
        assert response.status == 200, response.read()
        return json.load(response)


def _pair(key, value):
    return {"key": _encoded(key), "value": _encoded(value)}


def _encoded(text):
    return base64.b64encode(text.encode()).decode()


def _dump(server, schemas):
    with server.connect() as connection:
        return {
            schema: {
                table: {
                    "definition": _definition(connection, name := TableName(schema, table)),
                    "rows": list(map(list, connection.rows(f"SELECT * FROM {name.sql}"))),
                }
                for (table,) in connection.rows(f"SHOW TABLES IN {quote(schema)}")
            }
            for schema in schemas
        }


def _load(server, schemas):
    """Unlogged, so that the target's binlog holds only what is written after the upgrade."""
    with server.connect() as connection:
        connection.execute("SET sql_log_bin = 0, foreign_key_checks = 0")
        for schema, tables in schemas.items():
            connection.execute(f"CREATE DATABASE {quote(schema)}")
            connection.execute(f"USE {quote(schema)}")
            for table, dumped in tables.items():
                name, rows = TableName(schema, table), dumped["rows"]
                connection.execute(_as_created(dumped["definition"]))
                assert _definition(connection, name) == dumped["definition"], name
                if rows:
                    values = ", ".join(["%s"] * len(rows))
                    connection.execute(f"INSERT INTO {name.sql} VALUES {values}", rows)


def _as_created(definition):
    """MySQL prints a column's inherited collation, but prints it otherwise once it was given."""
    inherited = re.search(r" COLLATE=(\w+)", definition)[1]
    return definition.replace(f" COLLATE {inherited}", "")


def _definition(connection, name):
    return connection.rows(f"SHOW CREATE TABLE {name.sql}")[0][1]
