"""The two ends of a table's copy: giving it its definition and target table, and letting it go."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass

from dm_operator.ledger.catalog import Edit
from dm_operator.ledger.records import Copy, Doubt, Lane, Phase, TableRecord
from dm_operator.ledger.session import Session
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.dialects import speak_alike
from dm_operator.mysql.inspect import counter, definition, has_rows, list_tables, table_size
from dm_operator.mysql.names import Shard, TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.replication.merge.shards import Parked, Shards
from dm_operator.replication.tables import cascades, selection, shaping
from dm_operator.replication.tables.groups import Groups
from dm_operator.replication.tables.policy import policy_of
from dm_operator.replication.tables.ranges import chunk_key
from dm_operator.replication.tables.row_filter import check_condition
from dm_operator.replication.tables.targets import Targets, TargetTable, read_mapping

_ORPHANED = Doubt("cascades went unread while its parent waited for its copy", ours=True)


def definitions(source: Connection, names: Collection[TableName]) -> dict[TableName, str]:
    """Of those that are tables. RENAME TABLE also renames views, and the binlog does not say so."""
    views = list_tables(source, ("VIEW",)) if names else ()
    return {n: text for n in set(names).difference(views) if (text := definition(source, n))}


@dataclass(frozen=True)
class Admission:
    session: Session
    source: Connection
    targets: Targets
    shards: Shards

    def empty_early(self, lane: int) -> None:
        """Until they go, stale foreign keys could hold back a change to their parents."""
        for record in self.targets.catalog.of_lane(lane, Phase.WAITING).values():
            if not (record.refill or self.targets.claim(self.session, record.target).must_empty):
                continue  # without the lock, which all the shards of a merged table would await
            with self.targets.claimed(self.session, record.target) as table:
                text = table.definition() if table.claim.must_empty or record.refill else None
                if text and parse_create_table(text).foreign_keys:
                    table.survey()
                    if not (table.claim.must_empty or table.policy.disposable):
                        continue
                    if policy_of(table.claim, table.shard_mode, text).recreatable:
                        self.session.ddl(f"DROP TABLE {table.name.sql}")
                    elif has_rows(self.session.target, table.name):
                        table.truncate()

    def admit(self, lane: int, name: TableName, text: str | None) -> None:
        """`text` is the waiting table's definition at the lane's position, if it is there."""
        catalog = self.targets.catalog
        waiting = catalog.tables[name]
        edit = self._admitted(lane, name, text) if text else self._vanished(lane, name, waiting)
        catalog.commit(self.session, edit)

    def release(self, names: Collection[TableName]) -> None:
        """Their copies are done, and the binlog since shows that the right tables were read."""
        catalog, doubts = self.targets.catalog, {}
        records = {name: catalog.tables[name] for name in names}
        for name, record in records.items():
            mapping = read_mapping(self.session.target, name, record)
            if any(column.auto_increment for column in mapping.source_schema.columns):
                with self.targets.claimed(self.session, record.target) as table:
                    table.raise_counter(counter(self.source, name))
            if mapping.computed and record.loading and record.copying and record.copying.rows:
                doubts[record.target] = mapping.miscomputed()
        live = {
            n: r.but(phase=Phase.LIVE, copying=None, copied_rows=r.rows_copied)
            for n, r in records.items()
        }
        rows = sum(r.copying.rows for r in records.values() if r.copying and r.loading)
        more = any(record.loading for n, record in catalog.tables.items() if n not in records)
        subtask = {"loaded_rows": catalog.subtask.loaded_rows + rows if more else 0}
        catalog.commit(self.session, Edit(tables=live, subtask=subtask, doubts=doubts))

    def _admitted(self, lane: int, name: TableName, text: str) -> Edit:
        catalog, schema = self.targets.catalog, parse_create_table(text)
        waiting, key = catalog.tables[name], tuple(column.name for column in chunk_key(schema))
        record = waiting.but(
            phase=Phase.COPYING,
            definition=text,
            translated=not speak_alike(self.source.dialect, self.session.target.dialect),
            shape=shaping.wanted(name, waiting, self.targets.router),
            foreign_keys=schema.foreign_keys_in(name.schema),
            copying=Copy(key=key, estimate=table_size(self.source, name).rows),
        )
        together = {k.parent for k in record.foreign_keys if self._is_in(lane, k.parent)}
        selection.check_source_table(name, schema, record.foreign_keys, together)
        selection.check_not_leftover(name, self.targets.router)
        shaping.check_no_renamed_exclusion(name, record)
        if record.shape and record.shape.where:
            check_condition(self.source, name, schema, record.shape)
        try:
            with self.targets.claimed(self.session, record.target) as table:
                self.targets.admit(table, name, record)
                if record.refill:
                    self.shards.leave(table, name)
                self.shards.join(table, name, record)
        except Parked as parked:
            own = catalog.new_lane()
            return Edit(tables={name: waiting.but(lane=own)}, lanes={own: Lane(waits=parked.wait)})
        left = tuple(target for target in record.left if target != record.target)
        record = record.but(refill=False, reloaded=False, left=left, former_columns=())
        return Edit(tables={name: record}, doubts=dict.fromkeys(self._orphans(name), _ORPHANED))

    def _is_in(self, lane: int, name: TableName) -> bool:
        record = self.targets.catalog.tables.get(name)
        return record is not None and record.lane == lane

    def _orphans(self, name: TableName) -> set[TableName]:
        tables = self.targets.catalog.tables
        filled = {n: r for n, r in tables.items() if r.foreign_keys and cascades.has_rows(r)}
        children = Groups.among(filled).descendants(name) - {name}
        return {filled[child].target for child in children}

    def _vanished(self, lane: int, name: TableName, record: TableRecord) -> Edit:
        """It was dropped while it waited. A target table that was to be refilled goes too."""
        with self.targets.claimed(self.session, record.target) as table:
            if not table.policy.exclusive:
                if record.refill:
                    table.delete_rows_of(name, self.targets.router.shape(name))
                with contextlib.suppress(Parked):
                    self.shards.leave(table, name)
            elif record.refill or table.claim.must_empty or self._only_just_made(table, name):
                table.drop()
        return Edit(tables={name: record.gone(lane)})

    def _only_just_made(self, table: TargetTable, name: TableName) -> bool:
        """By an attempt that ended before it had recorded so."""
        for_it = table.claim.origin == Shard(self.session.key.source, name)
        ours = table.claim.creating or (for_it and table.policy.disposable)
        return ours and not has_rows(self.session.target, table.name)
