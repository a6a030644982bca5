"""What a config means for the ledger's tables: pure rules that prechecks and workers share."""

from collections.abc import Collection, Iterable, Mapping

from dm_operator.api.routing import Router
from dm_operator.api.task import Reload
from dm_operator.ledger.records import Phase, TableRecord, Tables, TargetRecord
from dm_operator.mysql.ddl.online import ghost_of, trash_of
from dm_operator.mysql.names import Shard, TableName
from dm_operator.mysql.schema import ForeignKey, TableSchema
from dm_operator.problem import Problem
from dm_operator.replication.tables import shaping
from dm_operator.replication.tables.groups import Groups
from dm_operator.replication.tables.tracked import helper_for


def selected(listed: Iterable[TableName], router: Router) -> dict[TableName, TableName]:
    return {name: target for name in listed if (target := router.route(name))}


def check_not_leftover(name: TableName, router: Router) -> None:
    """A table that a tool has left behind would bring its old rows into the merged table."""
    real, target = ghost_of(name) or trash_of(name), router.route(name)
    if real and router.route(real) == target and not router.names(name):
        raise Problem(
            "InvalidSpec",
            f"{name} would be merged into {target}, but is named like a copy of {real} that "
            "gh-ost or pt-online-schema-change has left. If it is one, leave it out with "
            "spec.exclude. If it is a shard, give it a rule of its own that names it in full.",
        )


def rerouted(tables: Tables, router: Router) -> dict[TableName, TableRecord | None]:
    """The records that the rules now send elsewhere, or nowhere."""
    edits: dict[TableName, TableRecord | None] = {}
    for name, record in tables.items():
        target = router.route(name)
        if target == (None if record.phase is Phase.RELEASED else record.target):
            shape = shaping.wanted(name, record, router) if record.tracked else record.shape
            if shape != record.shape and shaping.same_rows(shape, record.shape, record.definition):
                edits[name] = record.but(shape=shape)
            continue
        left = record.left + (record.target,) * (record.tracked or record.refill)
        if target:
            edits[name] = TableRecord(
                phase=Phase.WAITING, target=target, left=left, former_columns=record.last_columns
            )
        elif left:
            edits[name] = TableRecord(phase=Phase.RELEASED, target=record.target, left=left)
        else:
            edits[name] = None
    return edits


def newcomers(
    listed: Iterable[TableName], router: Router, known: Tables
) -> dict[TableName, TableRecord]:
    """Queued records for the selected tables that have none, and that are no tool's."""
    return {
        name: TableRecord(phase=Phase.WAITING, target=target)
        for name, target in selected(listed, router).items()
        if name not in known and not helper_for(name, known)
    }


def check_parents_stay(tables: Tables, router: Router) -> None:
    """A child that kept syncing without its parent would miss the parent's cascades."""
    tracked = {name: record.target for name, record in tables.items() if record.tracked}
    staying = {name for name, target in tracked.items() if router.route(name) == target}
    groups = Groups.among(tables)
    for name in sorted(tracked.keys() - staying):
        if children := groups.descendants(name) & staying:
            raise parent_missing(min(children), name)


def reloads(reload: Reload | None, target: TableName) -> bool:
    """Whether `reload`, when it acts, covers this target table."""
    if reload is None or (reload.shards and not reload.tables):
        return False
    named = {TableName(table.schema_, table.table) for table in reload.tables or ()}
    return not named or target in named


def reshaped(tables: Tables, router: Router) -> set[TableName]:
    """The target tables to copy again because a where or columns has changed, with their
    children."""
    groups = Groups.among(tables)
    changed = (
        name
        for name, record in tables.items()
        if record.tracked and router.route(name) == record.target
        if not shaping.same_rows(
            shaping.wanted(name, record, router), record.shape, record.definition
        )
    )
    return {tables[member].target for name in changed for member in groups.descendants(name)}


def check_may_empty(
    target: TableName, claim: TargetRecord | None, tables: Tables, router: Router
) -> None:
    """An edit empties by itself only a table that holds nothing but copies."""
    keeps = any(router.may_keep_rows(n) for n, record in tables.items() if record.target == target)
    if claim and (keeps or claim.keeps_rows or claim.definition is None or claim.their_columns):
        raise Problem(
            "ChangeRefused",
            f"with another where or other columns, {target} must be emptied and copied again, and "
            "it may have rows or columns that no source has. Save those, then raise reload.serial "
            f"in the same edit, and name {target} in reload.tables.",
        )


def names_shards(tables: Mapping[str, Tables], target: TableName) -> bool:
    """Whether each shard of the table, of any source, adds values that no other does."""
    shapes = [
        r.shape for its in tables.values() for r in its.values() if r.tracked and r.target == target
    ]
    added = {shape.add for shape in shapes if shape and shape.add}
    columns = {tuple(column.name for column in each) for each in added}
    return len(added) == len(shapes) and len(columns) == 1


def reloaded_shards(reload: Reload | None, source: str, tables: Mapping[str, Tables]) -> Tables:
    """The source's records, with those that `reload.shards` names queued, and their children."""
    records, groups = tables[source], Groups.among(tables[source])
    named = (
        name
        for shard in (reload.shards if reload else ())
        for name in records
        if shard.source in (None, source) and shard.schema_ == name.schema
        if shard.table in (None, name.table)
    )
    again = {m for name in named for m in groups.descendants(name) if records[m].tracked}
    for name in again:
        if not names_shards(tables, records[name].target):
            raise Problem(
                "ChangeRefused",
                f"no added column tells the rows of {name} from others in {records[name].target}. "
                "Name that table in reload.tables instead.",
            )
    return {
        n: record.queued(refill=True) if n in again else record for n, record in records.items()
    }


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


def check_reload(reload: Reload | None, tables: Tables) -> None:
    """A child that kept syncing while its parent was copied would miss the parent's cascades."""
    groups = Groups.among(tables)
    for name in sorted(n for n, record in tables.items() if reloads(reload, record.target)):
        for child in sorted(groups.descendants(name)):
            if not reloads(reload, tables[child].target):
                raise Problem(
                    "ChangeRefused",
                    f"reload.tables names {tables[name].target}, but not {tables[child].target}, "
                    "to which a foreign key cascades from it. Name both in reload.tables.",
                )


def stale_rows(name: TableName, target: TableName) -> Problem:
    return Problem(
        "ChangeRefused",
        f"{target} still holds rows from when {name} was last replicated to it, and has missed "
        f"the changes since. To copy it again, raise reload.serial and name {target} in "
        "reload.tables.",
    )


def kept_rows_alike(name: TableName, target: TableName, other: Shard) -> Problem:
    return Problem(
        "ReloadNeeded",
        f"the rows of {name} must leave {target}, but no added column tells them from those that "
        f"it has kept of {other.table} on {other.source}. Save those rows, then raise "
        f"reload.serial and name {target} in reload.tables.",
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


def transactional(schema: TableSchema) -> bool:
    return schema.engine.lower() == "innodb"


def check_source_table(
    name: TableName,
    schema: TableSchema,
    keys: Collection[ForeignKey],
    together: Collection[TableName],
) -> None:
    if schema.unportable:
        raise Problem(
            "UnsupportedSchema",
            f"{name} cannot be copied, because {schema.unportable}. Change it on the source, or "
            "leave it out with spec.exclude.",
        )
    if not transactional(schema):
        raise Problem(
            "UnsupportedSchema",
            f"{name} uses the {schema.engine} engine, which has no consistent snapshot. "
            "Convert it to InnoDB, or leave it out with spec.exclude.",
        )
    for key in keys:
        if key.cascades and key.parent != name and key.parent not in together:
            raise parent_missing(name, key.parent)
