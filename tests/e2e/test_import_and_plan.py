"""An imported task really runs, and a plan foretells what the operator then does."""

import copy
import json

import pytest

from dm_operator.api.manifests import manifests_in
from dm_operator.client.client import Client
from dm_operator.client.plan import plan
from dm_operator.documents import read
from tests.dmctl.support import imported, source, task


@pytest.mark.full
async def test_import_then_plan_an_edit_past_a_refused_one(migration):
    schema = migration.name

    def login(name):
        server = migration.server(name)
        return {"host": server["host"], "port": server["port"], "user": "dm", "password": "x"}

    async def planned(manifest):
        found = manifests_in(read(json.dumps(manifest).encode(), "f"), namespace=schema)
        kubeconfig = migration.cluster.apiserver.kubeconfig
        async with await Client.connect(kubeconfig=kubeconfig) as client:
            return (await plan(client, found)).objects[0]

    migration.create_table("Orders", on=("one", "two"))
    ignored = [{"db-name": "*", "tbl-name": "orders"}]
    result = imported(
        task(
            name="task",
            target_database=login("target"),
            mysql_instances=[{"source-id": n, "block-allow-list": n} for n in ("one", "two")],
            block_allow_list={
                "one": {"do-dbs": [schema.upper()]},
                "two": {"do-dbs": [schema], "ignore-tables": ignored},
            },
        ),
        *(source(name, **{"from": login(name)}) for name in ("one", "two")),
    )
    secrets = [
        migration.secret(owner) | {"metadata": {"name": needed.name}}
        for owner, needed in zip(("one", "two", "target"), result.secrets, strict=True)
    ]
    migration.apply(*secrets, *result.manifests)
    migration.wait("Ready", "Loaded")
    migration.converges("Orders", sources=("one",))
    running = result.manifests[-1]
    same = await planned(running)
    assert (same.impact, same.notes) == ("None", ())

    wider = copy.deepcopy(running)
    del wider["spec"]["exclude"]
    broken = copy.deepcopy(wider)
    broken["spec"]["tables"].append({"from": {"schema": "~("}})
    refusal = (await planned(broken)).refusal
    migration.apply(broken)
    migration.wait("Stalled", reason=refusal.reason)

    (change,) = (await planned(wider)).tables
    assert (change.step, change.sources) == ("Backfill", ("two",))
    assert change.tables == f"{schema}.orders (any case)"
    migration.apply(wider)
    migration.wait("Ready", "Loaded")
    migration.converges("Orders", sources=("one", "two"))
