"""Assessing manifests against the real servers, without applying them.

async with await Client.connect(namespace="shop") as dm:
    checked = await check(dm, manifests_in(read_files(["orders.yaml"]), namespace=dm.namespace))
"""

from collections.abc import Iterator, Mapping

from dm_operator.api.config import SourceConfig, TaskConfig
from dm_operator.api.manifests import SOURCE, TASK, Manifests
from dm_operator.api.query import QueryKind, Request
from dm_operator.api.results import Assessment, Finding, PlannedTable, Severity
from dm_operator.api.source import Server
from dm_operator.client import queries
from dm_operator.client.client import Client
from dm_operator.client.plan import Impact, ObjectPlan, Objects, Plan, config_of, dry_runs, plan_of
from dm_operator.problem import Problem


class Checked(Assessment):
    plan: Plan


async def check(client: Client, manifests: Manifests) -> Checked:
    """Needs what `plan` does, the right to create DMQueries, and to get any newly named Secret."""
    tried = await dry_runs(client, manifests)
    planned = plan_of(tried)
    findings = [finding for each in planned.objects for finding in _of_plan(each)]
    tables: list[PlannedTable] = []
    for namespace, (live, results) in tried.items():
        accepted = {key: body for key, body in results.items() if not isinstance(body, Problem)}
        mine = [
            each for each in planned.objects if each.namespace == namespace and not each.refusal
        ]
        for subject, request in _requests(mine, {**live, **accepted}):
            found = await _assess(client, namespace, subject, request)
            findings += found.findings
            tables += found.tables
    order = list(Severity)
    findings = sorted(dict.fromkeys(findings), key=lambda finding: order.index(finding.severity))
    return Checked(findings=tuple(findings), tables=tuple(tables), plan=planned)


def _requests(plans: list[ObjectPlan], objects: Objects) -> Iterator[tuple[str, Request | None]]:
    """None is for a task on TiDB DM."""
    used = set[str]()
    for each in (each for each in plans if each.kind == TASK):
        body = objects[TASK, each.name]
        config: TaskConfig = config_of(body, objects)
        used.update(config.source_names)
        on_dm = "tidbDM" in body["spec"].get("engine", ())
        yield f"{TASK} {each.name}", None if on_dm else Request(config=config)
    alone = [each.name for each in plans if each.kind == SOURCE and each.name not in used]
    if alone:
        servers: Mapping[str, Server] = {n: Server.parse(objects[SOURCE, n]["spec"]) for n in alone}
        yield (
            SOURCE,
            Request(sources=tuple(SourceConfig(name=n, server=s) for n, s in servers.items())),
        )


async def _assess(
    client: Client, namespace: str, subject: str, request: Request | None
) -> Assessment:
    def only(severity: Severity, reason: str, message: str) -> Assessment:
        return Assessment(
            findings=(Finding(severity=severity, object=subject, reason=reason, message=message),)
        )

    if request is None:
        message = (
            "its servers were not checked. TiDB DM runs its own precheck when it gets the task."
        )
        return only(Severity.WARNING, "NotChecked", message)
    config = request.config
    servers = [source.server for source in (config.sources if config else request.sources)]
    secrets = {
        name
        for server in [*servers, *([config.target] if config else [])]
        for name in server.secrets
    }
    try:
        return await queries.ask(
            client.kube,
            namespace,
            Assessment,
            kind=QueryKind.CHECK,
            task=config.name if config else None,
            request=request,
            secrets=secrets,
        )
    except Problem as problem:
        if f'namespaces "{namespace}" not found' not in problem.message:
            raise
        fix = f"Run: kubectl create namespace {namespace}"
        message = f"its namespace does not exist, and so neither do its Secrets. {fix}"
        return only(Severity.BLOCKER, "SecretNotFound", message)


def _of_plan(each: ObjectPlan) -> Iterator[Finding]:
    def finding(severity: Severity, reason: str, message: str) -> Finding:
        return Finding(
            severity=severity, object=f"{each.kind} {each.name}", reason=reason, message=message
        )

    if each.refusal:
        yield finding(Severity.BLOCKER, each.refusal.reason, each.refusal.message)
    elif each.kind == TASK and not each.new and each.impact is not Impact.NONE:
        severity = Severity.WARNING if each.impact is Impact.RELOAD else Severity.NOTE
        steps = "".join(f" {change.step}: {change.tables}." for change in each.tables)
        changes = f" Every source pauses, since {', '.join(each.changes)}." if each.changes else ""
        yield finding(severity, "Plan", f"the edit's impact is {each.impact}.{changes}{steps}")
