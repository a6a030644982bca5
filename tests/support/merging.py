"""Waiting on, and checking, a task whose shards merge into one table."""

import itertools

from dm_operator.ledger.records import MAIN, Phase
from dm_operator.ledger.tables import CHECKPOINTS, task_tables
from dm_operator.mysql.inspect import definition, list_tables
from dm_operator.mysql.names import Shard, TableName, quote
from dm_operator.mysql.schema import parse_create_table
from dm_operator.sharding.decide import Accept, Alter, decide, describe
from dm_operator.sharding.stored import StoredMerge
from tests.support.waiting import eventually

_beats = itertools.count(1)


class Merging:
    """Shards are named like "s1.t2". A source's `beat_*` table shows how far it is read."""

    def __init__(self, task, create, shards):
        self.task = task
        self.table = TableName(task.db, "merged")
        for source in task.sources:
            task.sql(f"CREATE TABLE beat_{source} (n INT PRIMARY KEY)", on=source)
        self.run(" ".join(shards), create)

    def run(self, shards, *statements):
        for shard in shards.split():
            source, table = shard.split(".")
            self.task.sql(*(sql.replace("{t}", table) for sql in statements), on=source)
        return self

    def alter(self, shards, clauses):
        return self.run(shards, f"ALTER TABLE {{t}} {clauses}").settle()

    def stored(self, table=None):
        etcd = self.task.etcd()
        entry = etcd.call(etcd.client.get(self.task.merge_key(table or self.table)))
        assert entry, "there is no record"
        return StoredMerge.decode(entry.value)

    @property
    def status(self):
        stored = self.stored()
        return describe(stored.record, self.task.config().shard_mode, stored.unregistered)

    @property
    def conflicts(self):
        return "\n".join(clash.message for clash in self.status.conflicts)

    def flows(self):
        """Until the tables that are not parked have every change made so far."""
        beat = next(_beats)
        for source in self.task.runs:
            self.task.sql(f"INSERT INTO beat_{source} VALUES ({beat})", on=source)
        for source, run in self.task.runs.items():
            query = f"SELECT 1 FROM beat_{source} WHERE n = {beat}"
            shown = f"SHOW TABLES LIKE 'beat_{source}'"
            eventually(
                lambda run=run, query=query, shown=shown: (
                    run.check() or (self.task.rows(shown) and self.task.rows(query))
                )
            )
        return self

    def settle(self):
        """Until every running source's shards are caught up, waiting, or in conflict."""
        self.flows()
        eventually(self._is_still)
        return self

    def _is_still(self):
        task, target = self.task, self.task.on("target")
        stored = self.stored()
        record = stored.record
        assert set(stored.unregistered).isdisjoint(task.runs)
        decision = decide(record, task.config().shard_mode, stored.unregistered)
        assert not isinstance(decision, Accept | Alter)
        for source, run in task.runs.items():
            run.check()
            target.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
            lanes = CHECKPOINTS.under(target, ("test", task.name, source))
            tables = task_tables(target, "test", task.name)[source]
            target.execute("COMMIT")
            for (number,), lane in lanes.items():
                member = lane.waits and record.members.get(Shard(source, lane.waits.table))
                assert number == MAIN or (member and member.pending)
            assert all(its.phase is Phase.LIVE or its.lane for its in tables.values())
        return self.stored() == stored

    def shards(self):
        return [
            (source, name)
            for source in self.task.active
            for name in list_tables(self.task.on(source))
            if name.schema == self.task.db and name.table.startswith("t")
        ]

    def schema(self, on="target", name=None):
        return parse_create_table(definition(self.task.on(on), name or self.table))

    def columns(self):
        return [column.name for column in self.schema().columns]

    def _rows(self, on, name, columns):
        return self.task.on(on).rows(f"SELECT {', '.join(map(quote, columns))} FROM {name.sql}")

    def assert_converged(self, kept=()):
        """`kept` are the ids that dropped or truncated shards left behind."""
        assert self.conflicts == ""
        self.task.synced()
        merged, expected = self.schema(), []
        columns = [column.name for column in merged.columns]
        for source, name in self.shards():
            assert _shape(self.schema(source, name)) == _shape(merged), (source, name)
            expected += self._rows(source, name, columns)
        at = columns.index(merged.key[0].name)
        found = self._rows("target", self.table, columns)
        assert set(kept) <= {row[at] for row in found}
        assert sorted((r for r in found if r[at] not in kept), key=repr) == sorted(
            expected, key=repr
        )
        assert all(run.last.missing_rows == 0 for run in self.task.runs.values())

    def assert_unparked_shards_agree(self):
        members = self.stored().record.members
        for source, name in self.shards():
            if source in self.task.runs and not members[Shard(source, name)].pending:
                columns = [column.name for column in self.schema(source, name).columns]
                found = self._rows("target", self.table, columns)
                assert set(self._rows(source, name, columns)) <= set(found), (source, name)


def _shape(schema):
    return set(schema.columns), set(schema.indexes), schema.comment, schema.collation
