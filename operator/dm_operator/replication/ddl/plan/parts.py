"""Which tables a statement is about, and the simple parts that it is planned in."""

from dataclasses import replace

from dm_operator.mysql.ddl import statements as sql
from dm_operator.mysql.names import TableName
from dm_operator.replication.tables.tracked import TrackedTables

_DATABASE = (sql.CreateDatabase, sql.AlterDatabase, sql.DropDatabase)


def names(parsed: sql.Statement) -> list[TableName]:
    match parsed:
        case sql.CreateTable(table=table) | sql.TruncateTable(table):
            return [table]
        case sql.AlterTable():
            return list(filter(None, (parsed.table, parsed.rename_to, parsed.exchange_with)))
        case sql.RenameTables(pairs):
            return [name for pair in pairs for name in pair]
        case sql.DropTables(tables):
            return list(tables)
    return []


def is_ddl(parsed: sql.Statement) -> bool:
    return isinstance(parsed, _DATABASE) or bool(names(parsed))


def targets(parsed: sql.Statement, named: list[TableName], tables: TrackedTables) -> set[TableName]:
    """The target tables that it may change."""
    found = {record.target for record in map(tables.tracked, named) if record}
    if isinstance(parsed, sql.CreateTable | sql.RenameTables):
        found.update(filter(None, (tables.router.route(n) for n in named if tables.vacant(n))))
    return found


def concerns(parsed: sql.Statement, tables: TrackedTables) -> bool:
    """Whether it is DDL that may change the lane's tables or their records."""
    if isinstance(parsed, _DATABASE):
        return tables.router.route_schema(parsed.schema) is not None
    named = names(parsed)
    if any(tables.router.route(n) or n in tables.records or tables.namesake(n) for n in named):
        return True
    return bool(named) and any(
        key.parent in named for _, record in tables.all_tracked() for key in record.foreign_keys
    )


def parts(parsed: sql.Statement, tables: TrackedTables) -> list[sql.Statement]:
    """Each is planned for the tables as the parts before it have left them."""
    match parsed:
        case sql.AlterTable(table=old, rename_to=TableName() as new) if new != old:
            return [replace(parsed, rename_to=None), sql.RenameTables(((old, new),))]
        case sql.DropTables(dropped):
            return [sql.DropTables((name,)) for name in dropped]
        case sql.DropDatabase(schema):
            # Table by table, since the target's database may hold others' tables too.
            inside = sorted(name for name, _ in tables.all_tracked() if name.schema == schema)
            return [*(sql.DropTables((name,)) for name in inside), parsed]
    return [parsed]


def reach(parsed: sql.Statement) -> list[TableName]:
    """As `names`, with a table part of "" for a database that is dropped."""
    return [TableName(parsed.schema, "")] if isinstance(parsed, sql.DropDatabase) else names(parsed)
