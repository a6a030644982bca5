"""What DM's API leaves unsaid of a source: a shard conflict, and that DM is too old for it."""

import json

import pytest

from dm_operator.engines.tidb_dm.reports import DmReport, position_of
from tests.controller.cluster import condition, holds

BEHIND = {
    "master_binlog": "(mysql-bin.000001, 9000)",
    "syncer_binlog": "(mysql-bin.000001, 1979)",
    "synced": False,
    "seconds_behind_master": 0,
}


@pytest.mark.parametrize(
    ("detail", "optimistic", "caught_up", "lag"),
    [
        ({}, False, True, 0),
        ({}, True, False, None),
        ({"seconds_behind_master": 1}, True, False, None),  # other tables flow past the conflict
        ({"seconds_behind_master": 90}, True, False, 90),
        ({"synced": True}, True, True, 0),
        ({"master_binlog": "", "seconds_behind_master": 1}, False, False, None),
    ],
)
def test_a_small_lag_counts_only_where_nothing_can_hide_behind_it(
    detail, optimistic, caught_up, lag
):
    report = DmReport(stage="Running", unit="Sync", detail=BEHIND | detail)

    position = position_of(report, full=False, optimistic=optimistic)

    assert (position.caught_up, position.lag_seconds) == (caught_up, lag)


async def test_a_shard_that_waits_on_an_optimistic_conflict_is_not_caught_up(dm, double):
    merged = {"from": {"schema": dm.namespace}, "to": {"schema": "shop", "table": "orders"}}
    await dm.syncing(tables=[merged])
    await dm.until(lambda s: holds(s, "CaughtUp"))

    dm.subtask("b").sync = BEHIND

    status = await dm.until(lambda s: "shard-ddl-lock" in condition(s, "CaughtUp")["message"])
    assert (holds(status, "CaughtUp"), status.get("lagSeconds")) == (False, None)
    dm.subtask("b").sync = {}
    await dm.until(lambda s: holds(s, "CaughtUp"))


async def test_a_dm_that_is_too_old_for_the_source_is_named_as_the_cause(dm, double):
    error = (
        "Error 1064 (42000): You have an error in your SQL syntax; check the manual that "
        "corresponds to your MySQL server version for the right syntax to use near "
        "'MASTER STATUS' at line 1"
    )
    double.precheck_error = json.dumps({"warnings": ["many"] * 300, "short_error": error})
    await dm.add_task("a")
    assert "DM 8.5.6" in await dm.because("Stalled", "UnsupportedServer")
    double.precheck_error = None
    await dm.edit(update={"pauseTimeout": "1h"})
    await dm.ready()

    dm.subtask("a").sync = BEHIND | {"master_binlog": ""}  # the source is upgraded under it

    await dm.until(lambda s: "DM 8.5.6" in condition(s, "CaughtUp")["message"])
