"""Which of a source's tables a task selects, where each goes, and which events are left out."""

import re
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from dm_operator.api.config import TaskConfig
from dm_operator.api.patterns import Area, NamePattern
from dm_operator.api.task import Destination, EventKind, Exclusion, Filter, TableMatch, TableRule
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem

SYSTEM_SCHEMAS = frozenset(
    {"mysql", "sys", "information_schema", "performance_schema", "metrics_schema", "dm_operator"}
)
_REMOVALS = (
    EventKind.DELETE,
    EventKind.TRUNCATE_TABLE,
    EventKind.DROP_TABLE,
    EventKind.RENAME_TABLE,
)

R = TypeVar("R", TableRule, Exclusion, Filter)


class Choice(NamedTuple):
    """Where the tables of an area go; None if they are left out."""

    area: Area
    to: Destination | None


class _Matcher:
    def __init__(self, match: TableMatch, field: str) -> None:
        schema = _pattern(match.schema_, f"{field}.schema", match.ignore_case)
        table = _pattern(match.table, f"{field}.table", match.ignore_case)
        self.field = field
        self.area = Area((schema,), (table,))
        self.schema, self.table = schema.matches, table.matches
        self.whole_schema = match.table == "*"

    def __call__(self, name: TableName) -> bool:
        # A pattern for some tables must not catch the database by matching "".
        table = self.table(name.table) if name.table else self.whole_schema
        return bool(table and self.schema(name.schema))


class Router:
    """One source's view of the rules. Raises `Problem` if one of them is invalid.

    Without a source it has every rule, which is good only for checking them.
    """

    def __init__(self, config: TaskConfig, source_name: str | None) -> None:
        names = frozenset(config.source_names)
        self._source_count = len(names)
        self._rules: list[tuple[_Matcher, TableRule]] = []
        self._exclude: list[_Matcher] = []
        self._filters: list[tuple[_Matcher, frozenset[EventKind], list[re.Pattern[str]]]] = []
        for field, rule in _numbered(config.tables, "spec.tables", names, source_name):
            _check_destination(rule.to, field)
            self._rules.append((_Matcher(rule.from_, f"{field}.from"), rule))
        for field, exclusion in _numbered(config.exclude, "spec.exclude", names, source_name):
            self._exclude.append(_Matcher(exclusion, field))
        for field, filter_ in _numbered(config.filters, "spec.filters", names, source_name):
            matcher = _Matcher(filter_.match, f"{field}.match")
            sql = [_regex(text, f"{field}.ignoreSQL") for text in filter_.ignore_sql]
            self._filters.append((matcher, frozenset(filter_.ignore_events), sql))

    @property
    def choices(self) -> tuple[Choice, ...]:
        """`route` as data: outside the system schemas, the first that matches a table decides."""
        return (
            *(Choice(matcher.area, None) for matcher in self._exclude),
            *(Choice(matcher.area, rule.to) for matcher, rule in self._rules),
        )

    def route(self, name: TableName) -> TableName | None:
        """The target table, or None if the table is not selected."""
        rule = self._rule_for(name)
        if rule is None:
            return None
        return TableName(rule.to.schema_ or name.schema, rule.to.table or name.table)

    def route_schema(self, schema: str) -> str | None:
        """The target schema for DDL on a database, or None if no table of it can be selected."""
        if self._left_out(TableName(schema, "")):
            return None
        rule = next((rule for matches, rule in self._rules if matches.schema(schema)), None)
        return None if rule is None else rule.to.schema_ or schema

    def names(self, name: TableName) -> bool:
        """Whether the table's rule gives its name in full, rather than by a pattern."""
        rule = self._rule_for(name)
        return rule is not None and NamePattern(rule.from_.table).literal

    def unmatched(self, tables: Iterable[TableName]) -> list[str]:
        """The rules, exclusions and filters that match none of these tables, by their fields."""
        by_schema: dict[str, list[str]] = {}
        for schema, table in tables:
            by_schema.setdefault(schema, []).append(table)
        matchers = [*(m for m, _ in self._rules), *self._exclude, *(m for m, *_ in self._filters)]
        return [
            matcher.field.removesuffix(".from").removesuffix(".match")
            for matcher in matchers
            if not any(
                matcher.schema(schema) and any(map(matcher.table, names))
                for schema, names in by_schema.items()
            )
        ]

    def fans_in(self, name: TableName) -> bool:
        """Whether the table's rule can send other tables to the same named target."""
        rule = self._rule_for(name)
        if rule is None or rule.to.table is None:
            return False
        return (
            (len(set(rule.sources)) if rule.sources else self._source_count) > 1
            or not NamePattern(rule.from_.table).literal
            or (not NamePattern(rule.from_.schema_).literal and rule.to.schema_ is not None)
        )

    def ignores(self, name: TableName, kind: EventKind) -> bool:
        """A table part of "" means a statement on the database itself."""
        return any(kind in kinds and matches(name) for matches, kinds, _ in self._filters)

    def ignores_sql(self, name: TableName, sql: str) -> bool:
        return any(
            matches(name) and any(pattern.search(sql) for pattern in patterns)
            for matches, _, patterns in self._filters
        )

    def skips_rows(self, name: TableName) -> bool:
        """Whether a filter can keep the target from having a row under the source's key."""
        return self.ignores(name, EventKind.INSERT) or self.ignores(name, EventKind.UPDATE)

    def keeps_rows(self, name: TableName) -> bool:
        """Whether a filter can leave rows in the target that the source no longer has."""
        return (
            any(self.ignores(name, kind) for kind in _REMOVALS)
            or self.ignores(TableName(name.schema, ""), EventKind.DROP_DATABASE)
            or self.ignores_sql(name, f"TRUNCATE TABLE {name.table}")
        )

    def may_keep_rows(self, name: TableName) -> bool:
        """Errs towards yes: an ignored ALTER, or any pattern, may have spared a partition."""
        return self.keeps_rows(name) or any(
            matches(name) and (patterns or EventKind.ALTER_TABLE in kinds)
            for matches, kinds, patterns in self._filters
        )

    def _left_out(self, name: TableName) -> bool:
        return name.schema.lower() in SYSTEM_SCHEMAS or any(m(name) for m in self._exclude)

    def _rule_for(self, name: TableName) -> TableRule | None:
        if self._left_out(name):
            return None
        return next((rule for matches, rule in self._rules if matches(name)), None)


def for_source(rules: Iterable[R], source: str) -> tuple[R, ...]:
    """The rules that are for one source, no longer naming any."""
    return tuple(r.model_copy(update={"sources": None}) for r in rules if _is_for(r, source))


def _is_for(rule: TableRule | Exclusion | Filter, source: str) -> bool:
    return rule.sources is None or source in rule.sources


def _numbered(
    rules: Iterable[R], field: str, sources: frozenset[str], only: str | None
) -> Iterable[tuple[str, R]]:
    for index, rule in enumerate(rules):
        if unknown := [name for name in rule.sources or () if name not in sources]:
            raise Problem(
                "InvalidSpec",
                f"{field}[{index}].sources names {', '.join(unknown)}, which spec.sources does "
                "not list. Add it there, or take it out of the rule.",
            )
        if only is None or _is_for(rule, only):
            yield f"{field}[{index}]", rule


def _check_destination(to: Destination, field: str) -> None:
    if (to.schema_ or "").lower() in SYSTEM_SCHEMAS:
        raise Problem(
            "InvalidSpec",
            f"{field}.to.schema is the system schema {to.schema_}. Choose another schema.",
        )


def _pattern(text: str, field: str, ignore_case: bool) -> NamePattern:
    if text.startswith("~"):
        _regex(text[1:], field)
    return NamePattern(text, ignore_case)


def _regex(pattern: str, field: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.IGNORECASE)
    except (re.error, OverflowError, RecursionError) as error:
        raise Problem(
            "InvalidSpec",
            f"{field}: {pattern!r} is not a valid regular expression ({error}). Correct it.",
        ) from None
