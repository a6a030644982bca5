"""A later release may add a field anywhere in what it stores. Only a newer version is refused."""

import json
from dataclasses import replace

import pytest

from dm_operator.api.config import TaskConfig
from dm_operator.api.model import read_stored
from dm_operator.api.source import Server
from dm_operator.api.status import Status, TaskStatus
from dm_operator.api.task import TaskSpec
from dm_operator.client import plan, tasks
from dm_operator.controller.objects import CachedSource, CachedTask
from dm_operator.engines.tidb_dm import state as tidb_dm
from dm_operator.engines.tidb_dm.classify import Method
from dm_operator.ledger import schema, tables
from dm_operator.mysql.names import CHECKPOINT_SCHEMA
from dm_operator.problem import Problem
from dm_operator.sharding.record import Inflight
from dm_operator.sharding.stored import StoredMerge
from dm_operator.store import keys, records
from dm_operator.store.mirror import _MODELS
from tests.upgrade.recording import RECORDINGS, read

# Their keys are names of the user's, not fields.
MAPS = ("stages", "collations", "ghosts", "renamed", "failures", "names")
# The parts of a config that the recorded tasks do not use.
OPTIONS = {
    "exclude": [{"schema": "a"}],
    "filters": [{"match": {"schema": "a"}, "ignoreEvents": ["Delete"]}],
    "reload": {"serial": 1, "tables": [{"schema": "a", "table": "b"}]},
}

pytestmark = pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.name)


def grown(value, name=""):
    """With an unknown field in every object."""
    if isinstance(value, list):
        return [grown(item) for item in value]
    if not isinstance(value, dict):
        return value
    more = {} if name in MAPS else {"addedLater": {"list": [1]}}
    return {key: grown(item, key) for key, item in value.items()} | more


def later(text):
    return json.dumps(grown(json.loads(text)))


def reason(read_it, *arguments):
    with pytest.raises(Problem) as raised:
        read_it(*arguments)
    return raised.value.reason


def etcd(recording, *kinds):
    found = {
        key: record["value"]
        for key, record in read(recording, "etcd").items()
        if keys.parse(key).kind in kinds
    }
    assert found
    return found


def resources(recording, kind):
    found = [body for body in read(recording, "resources").values() if body["kind"] == kind]
    assert found
    return [body | {"metadata": body["metadata"] | {"resourceVersion": "1"}} for body in found]


def full_config(recording):
    config = json.loads(min(etcd(recording, "config").values())) | OPTIONS
    config["sources"][0]["startFrom"] = {"gtidSet": ""}
    config["target"]["tls"] = {"secretName": "ca"}
    return TaskConfig.parse(config)


def test_etcd_records(recording):
    for key, text in etcd(recording, *_MODELS).items():
        model = _MODELS[keys.parse(key).kind]
        assert records.decode(model, key, later(text)) == records.decode(model, key, text)
        newer = json.dumps({"version": 99})
        assert reason(records.decode, model, key, newer) == "NewerFormat"


def test_a_config_is_equal_and_keeps_its_digest(recording):
    config = full_config(recording)
    found = read_stored(TaskConfig, later(records.encode(config)))
    assert (found, hash(found), found.digest()) == (config, hash(config), config.digest())


def test_shard_records(recording):
    running = Inflight(number=1, clauses="DROP n", key="k", due=frozenset({("column", "n")}))
    for text in etcd(recording, "merge").values():
        stored = StoredMerge.decode(text)
        assert StoredMerge.decode(later(text)) == stored

        busy = replace(stored, record=replace(stored.record, inflight=running))
        fields = grown(json.loads(busy.encode()))
        for item in (*fields["schemas"], *fields["changes"], *fields["states"]):
            item.append("added later")
        assert StoredMerge.decode(json.dumps(fields)) == busy
        assert reason(StoredMerge.decode, json.dumps({"version": 99})) == "NewerFormat"


def test_ledger_records(recording, start_mysql):
    dumped = read(recording, "ledger")[CHECKPOINT_SCHEMA]
    ledger = [each for each in vars(tables).values() if isinstance(each, tables.LedgerTable)]
    with start_mysql(role="target").connect() as target:

        def store(table, change):
            rows = [(*row[:-1], change(row[-1])) for row in dumped[table.name]["rows"]]
            marks = ", ".join(["%s"] * len(rows))
            target.execute(f"REPLACE INTO {CHECKPOINT_SCHEMA}.{table.name} VALUES {marks}", rows)
            return [table.get(target, row[: len(table.columns)]) for row in rows]

        schema.ensure(target)
        for table in (each for each in ledger if each.name in dumped):
            as_recorded = store(table, str)
            assert all(as_recorded)
            assert store(table, later) == as_recorded

        def newer_config(text):
            return json.dumps(json.loads(text) | {"config": {"version": 99}})

        assert reason(store, tables.TASKS, newer_config) == "NewerFormat"
        assert reason(store, tables.TASKS, lambda _: "{}") == "CorruptCheckpoint"
        target.execute(f"UPDATE {CHECKPOINT_SCHEMA}.format SET version = 99")
        assert reason(store, tables.TASKS, lambda _: "{}") == "NewerFormat"


def test_statuses(recording):
    for body in resources(recording, "DMTask"):
        newer = body | {"status": grown(body["status"])}
        status = TaskStatus.parse(body["status"])
        assert CachedTask.of(newer).status == tasks.Task.of(newer).status == status
    for body in resources(recording, "DMSource"):
        newer = body | {"status": grown(body["status"])}
        assert CachedSource.of(newer).status == Status.parse(body["status"])


def test_the_running_config_in_a_status(recording):
    (body,) = (b for b in resources(recording, "DMTask") if "runningConfig" in b["status"])
    text = body["status"]["runningConfig"]
    body["status"]["runningConfig"] = later(text)
    assert plan._running(body, {})[0] == TaskConfig.model_validate_json(text)


def test_the_tidb_dm_engines_state(recording):
    config = full_config(recording)
    intent = tidb_dm.Intent(config=config, method=next(iter(Method)), since=1)
    state = tidb_dm.EngineState(config=config, intent=intent, names={"one": "dm-one"})
    assert tidb_dm.EngineState.decode(later(state.encode())) == state
    newer = json.dumps({"config": {"version": 99}})
    assert reason(tidb_dm.EngineState.decode, newer) == "NewerFormat"


def test_a_manifest_still_refuses_unknown_fields(recording):
    for kind, model in (("DMTask", TaskSpec), ("DMSource", Server)):
        spec = resources(recording, kind)[0]["spec"]
        model.parse(spec)
        nested = {key: grown(value) for key, value in spec.items()}
        for unknown in (spec | {"addedLater": 1}, nested):
            with pytest.raises(Problem, match="addedLater"):
                model.parse(unknown)
