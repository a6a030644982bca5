"""What a config means for the ledger's tables: pure rules that prechecks and workers share."""

from collections.abc import Collection, Iterable
from itertools import pairwise

from dm_operator.api.routing import Router
from dm_operator.api.task import Reload
from dm_operator.ledger.records import Phase, TableRecord, Tables
from dm_operator.mysql.ddl.online import ghost_of, trash_of
from dm_operator.mysql.ddl.tokens import END, scan
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import ForeignKey, TableSchema
from dm_operator.problem import Problem
from dm_operator.replication.tables.groups import Cascades


def selected(listed: Iterable[TableName], router: Router) -> dict[TableName, TableName]:
    """Routes for the tables to copy, which leaves out the helpers of online schema changes."""
    routes = {name: target for name in listed if (target := router.route(name))}
    return {n: target for n, target in routes.items() if (ghost_of(n) or trash_of(n)) not in routes}


def rerouted(tables: Tables, router: Router) -> dict[TableName, TableRecord | None]:
    """The records that the rules now send elsewhere, or nowhere."""
    edits: dict[TableName, TableRecord | None] = {}
    for name, record in tables.items():
        target = router.route(name)
        if target == (None if record.phase is Phase.RELEASED else record.target):
            continue
        left = record.left + (record.target,) * (record.tracked or record.refill)
        if target:
            edits[name] = TableRecord(phase=Phase.WAITING, target=target, left=left)
        elif left:
            edits[name] = TableRecord(phase=Phase.RELEASED, target=record.target, left=left)
        else:
            edits[name] = None
    return edits


def check_parents_stay(tables: Tables, router: Router, cascades: Cascades) -> None:
    """A child that kept syncing without its parent would miss the parent's cascades."""
    tracked = {name: record.target for name, record in tables.items() if record.tracked}
    staying = {target: name for name, target in tracked.items() if router.route(name) == target}
    for name, target in tracked.items():
        if target not in staying and (children := cascades.descendants(target) & staying.keys()):
            raise parent_missing(staying[min(children)], name)


def reloads(reload: Reload | None, target: TableName) -> bool:
    """Whether `reload`, when it acts, covers this target table."""
    if reload is None:
        return False
    named = {TableName(table.schema_, table.table) for table in reload.tables or ()}
    return not named or target in named


def written(tables: Tables) -> set[TableName]:
    return {record.target for record in tables.values() if record.phase is not Phase.RELEASED}


def reloaded(tables: Tables, emptied: Collection[TableName]) -> Tables:
    """The records as they are once these targets are empty."""
    after = {}
    for name, record in tables.items():
        record = record.but(left=tuple(target for target in record.left if target not in emptied))
        again = record.phase is not Phase.RELEASED and record.target in emptied
        after[name] = record.queued(refill=False) if again else record
    return after


def check_reload(reload: Reload | None, targets: set[TableName], cascades: Cascades) -> None:
    """A child that kept syncing while its parent was copied would miss the parent's cascades."""
    for target in sorted(t for t in targets if reloads(reload, t)):
        for child in sorted(cascades.descendants(target) & targets):
            if not reloads(reload, child):
                raise Problem(
                    "ChangeRefused",
                    f"reload names {target}, whose foreign key cascades to {child}. "
                    "Name both in reload.tables.",
                )


def stale_rows(name: TableName, target: TableName) -> Problem:
    return Problem(
        "ChangeRefused",
        f"{target} still holds rows from when {name} was last replicated to it, and has missed "
        "the changes since. Raise reload.serial with that table in reload.tables to copy it anew.",
    )


def target_taken(target: TableName, namespace: str, name: str) -> Problem:
    return Problem(
        "TargetTableTaken",
        f"the task {namespace}/{name} already writes {target}. Route this task's tables "
        "elsewhere, or merge the two into one task with several sources.",
    )


def checkpoints_missing(last_serial: int) -> Problem:
    return Problem(
        "CheckpointsMissing",
        "the task has run before, but this target has none of its checkpoints. Point it at the "
        "target that has them; or, to empty this one's tables and copy everything anew, set "
        f"reload.serial to {last_serial + 1} and name no tables.",
    )


def parent_missing(child: TableName, parent: TableName) -> Problem:
    return Problem(
        "CascadeNotReplicated",
        f"a foreign key cascades from {parent} to {child}. The binlog leaves cascades out, so "
        f"{child} can only be copied together with {parent}. Select both, or neither.",
    )


def zoned_columns(schema: TableSchema) -> list[str]:
    """Stored generated columns that may depend on the time zone of the session that writes."""
    zoned = {quote(column.name).lower() for column in schema.columns if column.type == "timestamp"}
    found = []
    for column in schema.columns:
        tokens = pairwise([*scan(column.generated or ""), END])
        if any(token.text.lower() in zoned and then.key != "IS" for token, then in tokens):
            zoned.add(quote(column.name).lower())
            found += [column.name] * (column.stored and column.type != "timestamp")
    return found


def parent_of(key: ForeignKey, child: TableName) -> TableName:
    return TableName(key.parent_schema or child.schema, key.parent_table)


def check_source_table(
    name: TableName,
    schema: TableSchema,
    keys: Collection[ForeignKey],
    together: Collection[TableName],
) -> None:
    if schema.engine.lower() != "innodb":
        raise Problem(
            "UnsupportedSchema",
            f"{name} uses the {schema.engine} engine, which has no consistent snapshot. "
            "Convert it to InnoDB, or leave it out with spec.exclude.",
        )
    for key in keys:
        parent = parent_of(key, name)
        if key.cascades and parent != name and parent not in together:
            raise parent_missing(name, parent)
