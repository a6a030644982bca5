"""What a task's status is too small, or too public, to hold."""

from dm_operator.api.model import SOURCES, TASKS
from dm_operator.api.query import QueryKind, Request
from dm_operator.api.results import RowList, RowValues, TableList, TableReport
from dm_operator.api.source import Server
from dm_operator.api.status import Verification
from dm_operator.client import queries
from dm_operator.client.client import Client
from dm_operator.client.tasks import Task
from dm_operator.kube.client import path
from dm_operator.mysql.names import TableName


async def tables(client: Client, task: Task) -> tuple[TableReport, ...]:
    found = await queries.ask(
        client.kube, task.namespace, TableList, kind=QueryKind.TABLES, task=task.name
    )
    return found.tables


async def values(
    client: Client, name: str, result: Verification | None = None
) -> tuple[RowValues, ...]:
    """The rows that the verification names, as they are now. Needs the task's Secrets.

    Without a result, it only raises if the user may not get those.
    """
    kube, namespace = client.kube, client.namespace
    spec = (await kube.request("GET", path(TASKS, namespace, name)))["spec"]
    found = [await kube.get(path(SOURCES, namespace, source["name"])) for source in spec["sources"]]
    servers = [
        Server.parse(each) for each in (spec["target"], *(body["spec"] for body in found if body))
    ]
    rows = tuple(
        (table, tuple(row.id for row in finding.examples))
        for finding in (result.tally.findings if result else ())
        if finding.examples and (table := TableName.parse(finding.table))
    )
    listing = await queries.ask(
        kube,
        namespace,
        RowList,
        kind=QueryKind.VALUES,
        task=name,
        request=Request(rows=rows),
        secrets={secret for server in servers for secret in server.secrets},
    )
    return listing.rows
