"""How DM can take an edit: in place, by re-creating the task, later, or never."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from dm_operator.engines.tidb_dm.layout import Layout
from dm_operator.engines.tidb_dm.patterns import Pattern
from dm_operator.engines.tidb_dm.reports import DmReport
from dm_operator.engines.tidb_dm.rules import Route, RouteIndex
from dm_operator.problem import Problem


class Method(StrEnum):
    CREATE = "Create"  # only the subtasks that DM lacks, if any
    UPDATE = "Update"
    RECREATE = "Recreate"


@dataclass(frozen=True, kw_only=True)
class EditContext:
    keeps_checkpoints: bool  # this DM can delete a task and keep them
    started: bool = True  # there may be checkpoints to lose
    # For each subtask that DM has now. None is for a preview, which takes all to be in Sync.
    reports: Mapping[str, DmReport] | None = None
    idle: Collection[str] = ()  # built, but held back from ever running
    moving: Collection[str] = ()  # sources whose connection changes
    new_login: bool = False  # the target's password or certificates have changed
    labels: Mapping[str, str] = field(default_factory=dict)  # DMSources, by DM's names

    def label(self, source: str) -> str:
        return self.labels.get(source, source)


def classify(old: Layout | None, new: Layout, facts: EditContext) -> Method:
    """`old` is what the checkpoints were made under. Raises a transient `Problem` to wait."""
    if old is None:
        return Method.CREATE
    exists = facts.reports is None or bool(facts.reports)
    if not facts.started:
        return Method.RECREATE if exists else Method.CREATE
    _refuse_loss(old, new, facts)
    if not exists:
        return Method.CREATE
    kept = [s for s in new.parts if s in (old.parts if facts.reports is None else facts.reports)]
    method = _method(old, new, kept, facts)
    touched = facts.moving if method is Method.CREATE else kept
    if new.settings.mode == "full" and method is not Method.CREATE:
        raise _refused(
            "DM can't change a Full task that has started. Restore the spec, or delete the task "
            "with deletionPolicy: Delete and create it again."
        )
    for source in touched:
        if facts.reports and source in facts.reports:
            _wait_for_sync(source, facts.reports[source], method, new, facts)
    return method


def _method(old: Layout, new: Layout, kept: Sequence[str], facts: EditContext) -> Method:
    common = [source for source in kept if source in old.parts]
    # If such a task has no TLS after all, DM itself refuses the update.
    hidden = old.fingerprint and not facts.keeps_checkpoints
    settings = old.settings.read_as(new.settings) if hidden else old.settings
    fixed = [
        *settings.differences(new.settings),
        *(f"the removal of source {facts.label(s)}" for s in old.parts if s not in new.parts),
        *(
            f"startFrom of source {facts.label(s)}"
            for s in common
            if old.parts[s].start != new.parts[s].start
        ),
    ]
    if fixed and not facts.keeps_checkpoints:
        raise _refused(
            f"DM can take {', '.join(fixed)} only by deleting the task and creating it again, "
            "and this version of DM would delete its checkpoints too. Restore the spec, or "
            "upgrade to a DM whose API has keep_meta."
        )
    same = all(old.parts[s].rules == new.parts[s].rules for s in common) and old.batch == new.batch
    if not kept or (same and not fixed and not facts.new_login):
        return Method.RECREATE if fixed else Method.CREATE
    # A worker reloads its config only when it starts from Paused, and never its login.
    reports = (facts.reports or {}).values()
    deaf = facts.new_login or any(r.stage == "Stopped" or r.unit == "InvalidUnit" for r in reports)
    return Method.RECREATE if fixed or (deaf and facts.keeps_checkpoints) else Method.UPDATE


def _wait_for_sync(
    source: str, report: DmReport, method: Method, new: Layout, facts: EditContext
) -> None:
    name = facts.label(source)
    if not report.known:
        why = f" ({report.error})" if report.error else ""
        message = f"DM has no report from source {name}{why}. Check its dm-worker."
        raise Problem("WaitingForWorker", message, transient=True)
    if report.in_shard_ddl:
        message = f"source {name} is in a shard DDL. The edit follows once every shard has run it."
        raise Problem("WaitingForShardDDL", message, transient=True)
    at_rest = source in facts.idle or report.unit == "InvalidUnit"
    at_rest |= report.finished(full=new.settings.mode == "full")
    if report.unit != "Sync" and not (at_rest and method is not Method.UPDATE):
        error = f" It reports: {report.error}" if report.error else ""
        raise Problem(
            "WaitingForSync",
            f"source {name} is in DM's unit {report.unit}, which accepts no edit. The edit "
            f"follows once it has reached Sync.{error}",
            transient=True,
        )


def _refuse_loss(old: Layout, new: Layout, facts: EditContext) -> None:
    """Whatever would leave rows out of the target while DM reports that all is well."""
    incremental = new.settings.mode == "incremental"
    if old.settings.mode != new.settings.mode:
        raise _refused(f"the task in DM has mode {old.settings.mode}. Give the DMTask that mode.")
    if incremental and old.settings.address != new.settings.address:
        raise _refused(
            "DM keeps its checkpoints in the target, and at a new address would begin again at "
            "startFrom without saying so. Restore spec.target, or create another task."
        )
    for source in old.parts.keys() & new.parts.keys() if not incremental else ():
        was, now = old.parts[source].routes, new.parts[source].routes
        uncopied = _uncopied(was, now)
        if uncopied and old.fingerprint:  # DM shows a case-insensitive source's in lower case
            uncopied = _uncopied(was, [_lowered(route) for route in now])
        if uncopied:
            raise _refused(
                f"{uncopied} selects or moves tables of source {facts.label(source)} that DM has "
                "not been copying there, and DM never copies old rows for a running task. "
                "Restore the rule, and create another DMTask for those tables."
            )


def _uncopied(old: Sequence[Route], new: Sequence[Route]) -> Route | None:
    """The first new route that may take a table to where no old one did."""
    if list(old) == list(new):
        return None
    copied, earlier = RouteIndex(old), RouteIndex()
    for route in new:
        for before in copied.overlapping(route):
            if _diverges(before, route) and not earlier.covering(before):
                return route
            if before.covers(route):
                break
        else:
            return route
        earlier.add(route)
    return None


def _diverges(before: Route, route: Route) -> bool:
    went = replace(route, to_schema=before.to_schema, to_table=before.to_table)
    return went.normal() != route.normal()


def _lowered(route: Route) -> Route:
    schema, table = (Pattern.of(p.text.lower()) for p in (route.schema, route.table))
    return replace(route, schema=schema, table=table)


def _refused(message: str) -> Problem:
    return Problem("ChangeRefused", message)
