"""DM's binlog event filters, as lists of what to leave out."""

from collections.abc import Iterable, Sequence

from dm_operator.api.rules import EventKind
from dm_operator.api.tidb_dm import event_name
from dm_operator.dmctl import patterns
from dm_operator.dmctl.files import EventFilter
from dm_operator.dmctl.notes import Notes
from dm_operator.dmctl.patterns import BadPattern
from dm_operator.dmctl.tables import Rule, match

_KINDS = {event_name(kind): kind for kind in EventKind}
_ALIASES = {f"{verb} schema": f"{verb} database" for verb in ("create", "alter", "drop")}
_ROWS = ("insert", "update", "delete")
# The kinds of ALTER TABLE that DM tells apart.
_CLAUSES = frozenset(
    f"{verb} {subject}"
    for verb, subjects in {
        "add": "column, primary key, foreign key, table partition",
        "alter": "table partitioning, index visibility, ttl info, ttl remove",
        "drop": "column, primary key, unique key, foreign key, table partition",
        "modify": "column, default value, constraint, columns order, charset, collation, "
        "storage engine, schema charset and collate, table charset and collate, table comment",
        "rename": "column, index",
        "remove": "auto increment, table partitioning",
        "value": "range decrease",
        "precision": "decrease",
        "recover": "table",
        "set": "default value",
        "rebase": "auto id",
        "multi": "schema change",
        **dict.fromkeys(
            ("truncate", "reorganize", "rebuild", "coalesce", "split", "exchange"),
            "table partition",
        ),
    }.items()
    for subject in subjects.split(", ")
)
_INCOMPATIBLE = "incompatible ddl changes"
_LOSSY = {"drop database", "drop table", "drop index", "rename table", "truncate table", *_CLAUSES}
_GROUPS = {"all", "all ddl", "all dml", "none", "none ddl", "none dml", _INCOMPATIBLE, ""}
_EVENTS = {*_KINDS, *_ALIASES, *_CLAUSES, *_GROUPS, "create view", "drop view"}

_DROP = r"DROP\s+(INDEX|KEY)\s+[^\s,]+"
_ALTER_DROPS_INDEX = (
    rf"^\s*ALTER\s+TABLE\s+\S+\s+{_DROP}(\s*,\s*({_DROP}|(ALGORITHM|LOCK)[\s=]+\w+))*\s*$"
)


def translate(rules: Iterable[tuple[str, EventFilter, Notes]], *, ignore_case: bool) -> list[Rule]:
    """`rules` are the task's and then the source's, each with its place in its file."""
    taken: dict[tuple[str, str], str] = {}
    filters = []
    for where, rule, notes in rules:
        key = rule.schema_pattern, rule.table_pattern
        key = (key[0].lower(), key[1].lower()) if ignore_case else key
        if fault := _fault(rule) or (key in taken and f"{taken[key]} has the same patterns"):
            notes.warn(where, f"this rule is not imported, and DM discards it too: {fault}.")
            continue
        taken[key] = where
        try:
            schema, table = (
                patterns.wildcard(text or "*", ignore_case=ignore_case).text for text in key
            )
            if ignored := _ignored(rule, where, notes):
                filters.append({"match": match(schema, table, ignore_case=ignore_case), **ignored})
        except BadPattern as error:
            notes.refuse(where, f"{error}.")
        if any(text.startswith("~") for text in key):
            notes.warn(where, "this filter reads ~ as part of the name, as it does in DM.")
    return filters


def _fault(rule: EventFilter) -> str | None:
    if rule.action not in ("Ignore", "Do", "Error"):
        return f"its action is {rule.action!r}, and not Ignore, Do or Error"
    if unknown := [event for event in rule.events if event.lower() not in _EVENTS]:
        return f"{unknown[0]!r} is not an event"
    if not rule.schema_pattern:
        return "it has no schema-pattern"
    if patterns.has_inner_star(rule.schema_pattern) or patterns.has_inner_star(rule.table_pattern):
        return "* may only end a pattern"
    return None


def _ignored(rule: EventFilter, where: str, notes: Notes) -> Rule:
    if rule.action == "Error":
        notes.refuse(
            f"{where}.action",
            "a filter cannot stop the task on an event, as Error does. Use Ignore, or remove it.",
        )
        return {}
    events = [_ALIASES.get(event.lower(), event.lower()) for event in rule.events]
    keeps = rule.action == "Do"
    dropped = {event for event in (*_KINDS, *_CLAUSES) if _listed(event, events) != keeps}
    sql = [patterns.from_go(text) or "^" for text in rule.sql_pattern]
    kept, sql = (sql, []) if keeps else ([], sql)
    if "alter table" in dropped:
        if not dropped >= _CLAUSES:
            why = "this ignores every ALTER TABLE, while DM lets some through, such as DROP COLUMN."
            notes.warn(f"{where}.events", why)
    elif dropped & _CLAUSES:
        named = ", ".join(e for e in events if e in _CLAUSES or e == _INCOMPATIBLE)
        notes.refuse(
            f"{where}.events",
            f"kinds of ALTER TABLE cannot be told apart ({named or 'Do with alter table'}). "
            "Match those statements with a sql-pattern instead.",
        )
    elif "drop index" in dropped:
        sql.append(_ALTER_DROPS_INDEX)
        why = "an ALTER TABLE that drops an index among other changes is applied whole."
        notes.warn(f"{where}.events", why)
    kinds = [kind.value for event, kind in _KINDS.items() if event in dropped]
    found = {"ignoreEvents": kinds, "ignoreSQL": sql, "keepSQL": kept}
    return {key: value for key, value in found.items() if value}


def _listed(event: str, events: Sequence[str]) -> bool:
    """The first entry that speaks of the event decides."""
    family = "dml" if event in _ROWS else "ddl"
    for entry in events:
        if entry in ("none", f"none {family}"):
            return False
        if entry in ("all", f"all {family}", event) or (entry == _INCOMPATIBLE and event in _LOSSY):
            return True
    return False
