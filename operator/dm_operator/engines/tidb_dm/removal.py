"""Deletes a task in DM, or says how to where DM's API cannot.

Releases 7.5 to 8.5 first log in to the target with the task as they show it, which is without TLS.
"""

import re

from dm_operator.engines.tidb_dm.client import DmRefused
from dm_operator.engines.tidb_dm.layout import encrypts
from dm_operator.engines.tidb_dm.link import TaskLink
from dm_operator.mysql.names import TableName

# For require_secure_transport, and for an account with REQUIRE SSL.
_PLAIN_LOGIN_REFUSED = re.compile(r"Error (3159|1045)\b")
_META_TABLES = (
    "syncer_checkpoint",
    "lightning_checkpoint_list",
    "syncer_sharding_meta",
    "onlineddl",
)


class TargetNeedsTls(DmRefused):
    """The task is still in DM, unchanged."""


async def delete_task(link: TaskLink, *, keep_meta: bool) -> None:
    record = link.record
    config = record.config or (record.intent and record.intent.config)
    try:
        await link.client.delete_task(link.task, keep_meta=keep_meta)
    except DmRefused as error:
        if not (config and encrypts(config.target) and _PLAIN_LOGIN_REFUSED.search(error.message)):
            raise
        tables = (TableName(record.meta_schema, f"{link.task}_{end}").sql for end in _META_TABLES)
        drop = f"run this on the target: DROP TABLE IF EXISTS {', '.join(tables)}; and then "
        message = (
            "DM logs in to the target without TLS to delete a task, and the target refused that. "
            f"To let the operator carry on, {'' if keep_meta else drop}run: "
            f"dmctl stop-task {link.task}"
        )
        raise TargetNeedsTls("DMRefused", message, False, error.code) from None
