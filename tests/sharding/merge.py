"""Shards and their merged table on one real server, coordinated as a worker would do it."""

import json
from collections import defaultdict, deque

from dm_operator.api.task import ShardMode
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.ddl.parse import parse
from dm_operator.mysql.names import Shard, TableName, quote
from dm_operator.mysql.schema import parse_create_table
from dm_operator.sharding.decide import Accept, Alter, decide, describe
from dm_operator.sharding.fit import misfit
from dm_operator.sharding.inflight import confirm, fail, observe
from dm_operator.sharding.members import join, leave, propose
from dm_operator.sharding.record import MergeRecord


def shard_of(name):
    source, table = name.split(".")
    return Shard(source, TableName("db", table))


class Merge:
    """`run` changes a shard at once; the target hears of it when `read` or `settle` gets there.

    `crash` is asked at each point of an ALTER where a worker could die.
    """

    def __init__(self, sql, schema, body, shards, mode=ShardMode.OPTIMISTIC, target_body=None):
        self.sql, self.schema, self.mode = sql, schema, mode
        self.target = TableName(schema, "merged")
        self.binlogs = defaultdict(deque)
        self.paused, self.unregistered, self.live, self.filtered = set(), set(), set(), set()
        self.alters, self.serial = [], 0
        self.crash = lambda point: False
        sql.execute(f"CREATE TABLE {self.target} {target_body or body}")
        self.record = MergeRecord.create(self.target, self.definition())
        for name in shards:
            self.run(name, f"CREATE TABLE {{t}} {body}")
        self.settle()

    def table(self, name):
        return TableName(self.schema, name) if name else self.target

    def definition(self, name=None):
        return parse_create_table(self.sql.rows(f"SHOW CREATE TABLE {self.table(name)}")[0][1])

    def rows(self, name=None, columns=None):
        columns = columns or [column.name for column in self.definition(name).columns]
        found = self.sql.rows(f"SELECT {', '.join(map(quote, columns))} FROM {self.table(name)}")
        return [dict(zip(columns, row, strict=True)) for row in found]

    def run(self, name, statement):
        text = statement.replace("{t}", self.table(name).sql)
        self.sql.execute(text)
        self.serial += 1
        if statement.startswith("DROP TABLE"):
            self.live.discard(name)
            self.binlogs[name].append(("leave",))
        elif statement.startswith("CREATE TABLE"):
            self.live.add(name)
            self.binlogs[name].append(("join", self.definition(name)))
        elif not statement.startswith("TRUNCATE"):
            clauses = parse(text, schema="").clauses
            self.binlogs[name].append(
                ("ddl", f"#{self.serial}", self.definition(name), clauses, statement)
            )

    def alter(self, names, clauses):
        for name in names.split():
            self.run(name, f"ALTER TABLE {{t}} {clauses}")
        self.settle()

    def insert(self, name, **row):
        self._insert(name, row)
        written = [column.name for column in self.definition(name).writable]
        [stored] = [r for r in self.rows(name, written) if r["id"] == row["id"]]
        self.binlogs[name].append(("row", stored))

    def _insert(self, name, row):
        columns, marks = ", ".join(map(quote, row)), ", ".join(["%s"] * len(row))
        self.sql.execute(f"INSERT {self.table(name)} ({columns}) VALUES ({marks})", [*row.values()])

    def read(self, name):
        """Apply the shard's next event, unless it is parked or paused."""
        shard, binlog = shard_of(name), self.binlogs[name]
        if not binlog or shard.source in self.paused:
            return False
        match binlog[0]:
            case ("row", row):
                self._insert(None, row)
                passed = True
            case ("leave",):
                self.swap(leave(self.record, shard))
                passed = self.coordinate() is not None
            case ("join", schema):
                self.swap(join(self.record, shard, schema))
                passed = self.coordinate() and self.record.admitted(shard)
            case ("ddl", change_id, after, clauses, statement):
                skipped = any(text in statement for text in self.filtered)
                self.swap(propose(self.record, shard, change_id, after, clauses, skipped=skipped))
                passed = self.coordinate() and self.record.accepted(shard, change_id)
        if passed:
            binlog.popleft()
        return passed

    def settle(self):
        while sum(self.read(name) for name in list(self.binlogs)):
            pass
        return self.coordinate()

    def swap(self, record):
        """Through JSON, so that every step also survives a restart."""
        self.record = MergeRecord.from_json(json.loads(json.dumps(record.to_json())))
        assert self.record == record

    def coordinate(self):
        for _ in range(100):
            decision = decide(self.record, self.mode, self.unregistered)
            if isinstance(decision, Accept):
                self.swap(decision.record)
            elif isinstance(decision, Alter):
                self._alter_target()
            else:
                return decision
            self._assert_target_takes_every_write()
        raise AssertionError("coordination never ends")

    def _alter_target(self):
        self.swap(observe(self.record, self.definition()))
        decision = decide(self.record, self.mode, self.unregistered)
        if not isinstance(decision, Alter):
            return
        self.swap(decision.record)
        if self.crash("before"):
            return
        try:
            self.sql.execute(decision.sql)
        except SqlError as error:
            self.swap(fail(self.record, error.message))
            return
        self.alters.append(decision.clauses)
        if not self.crash("after"):
            self.swap(confirm(self.record, self.definition()))

    def _assert_target_takes_every_write(self):
        if not self.record.inflight and not self.filtered:
            for text in {member.schema for member in self.record.members.values()} - {None}:
                assert misfit(self.record.target_schema, parse_create_table(text)) is None

    @property
    def status(self):
        return describe(self.record, self.mode, self.unregistered)

    @property
    def conflicts(self):
        return "\n".join(clash.message for clash in self.status.conflicts)

    @property
    def parked(self):
        return {name for name, binlog in self.binlogs.items() if binlog}

    def assert_converged(self):
        assert (self.conflicts, self.parked, self.status.partly_dropped) == ("", set(), {})
        for name in self.live:
            assert _comparable(self.definition()) == _comparable(self.definition(name))
        self.assert_rows_agree()

    def assert_rows_agree(self):
        """For every shard that has caught up, in the columns that it has."""
        for name in self.live - self.parked:
            merged = self.rows(None, [column.name for column in self.definition(name).columns])
            for row in self.rows(name):
                assert row in merged, name


def _comparable(schema):
    checks = {(check.expression, check.enforced) for check in schema.checks}
    table = (schema.comment, schema.collation, schema.options, schema.partitioning)
    return set(schema.columns), set(schema.indexes), checks, table
