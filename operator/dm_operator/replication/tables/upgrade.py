"""Table records that release 0.1.0 stored, which did not keep their foreign keys.

That release went by the keys of the target tables, which stand at the checkpoint.
"""

from dataclasses import replace

from dm_operator.ledger.records import LedgerRecord, SubtaskKey, TableRecord, Tables
from dm_operator.ledger.tables import SOURCE_TABLES, LedgerTable, task_tables
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import ForeignKey, generated_names, parse_create_table
from dm_operator.replication.tables.foreign_keys import Keys, as_on_source
from dm_operator.replication.tables.targets import keys_on_target

_GENERATED = generated_names.FOREIGN_KEY.format("")


class _LeftOut(LedgerRecord):
    keys_left_out: frozenset[str] = frozenset()
    """The names of its keys to unselected tables; "" if a statement gave none."""


_LEFT_OUT = LedgerTable(SOURCE_TABLES.name, SOURCE_TABLES.columns, _LeftOut)


def upgrades(target: Connection, key: SubtaskKey, tables: Tables) -> dict[TableName, TableRecord]:
    """Those of a subtask's records that are in the old form, in the new."""
    routes = {name: record.target for name, record in tables.items() if record.tracked}
    old = [name for name in routes if "foreign_keys" not in tables[name].model_fields_set]
    left_out = _LEFT_OUT.under(target, key) if old else {}
    found = {}
    for name in old:
        record, on_target = tables[name], keys_on_target(target, routes[name])
        loaded = parse_create_table(record.definition).foreign_keys_in(name.schema)
        keys = _with_left_out(as_on_source(name, on_target, routes), left_out[name].keys_left_out)
        keys += tuple(k for k in loaded if k.parent not in routes and not k.cascades)
        ghosts = {table: ghost.but(foreign_keys=keys) for table, ghost in record.ghosts.items()}
        found[name] = record.but(foreign_keys=keys, ghosts=ghosts)
    return found


def upgraded_task_tables(target: Connection, namespace: str, name: str) -> dict[str, Tables]:
    """As `task_tables`, also for the sources that have not started since the upgrade."""
    return {
        source: {**tables, **upgrades(target, SubtaskKey(namespace, name, source), tables)}
        for source, tables in task_tables(target, namespace, name).items()
    }


def _with_left_out(keys: Keys, names: frozenset[str]) -> Keys:
    """The target never had those keys, so it may have numbered the others differently."""
    if not names:
        return keys
    nowhere = ForeignKey(
        name=None, columns=(), parent_schema="", parent_table="", parent_columns=()
    )
    return (
        *(replace(key, name=None) if _GENERATED in (key.name or "") else key for key in keys),
        *(replace(nowhere, name=name or None) for name in sorted(names)),
    )
