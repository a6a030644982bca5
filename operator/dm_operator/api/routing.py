"""Which of a source's tables a task selects, where each goes, and which events are left out."""

import fnmatch
import re
from collections.abc import Callable

from dm_operator.api.config import TaskConfig
from dm_operator.api.task import EventKind, TableMatch, TableRule
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem

SYSTEM_SCHEMAS = frozenset(
    {"mysql", "sys", "information_schema", "performance_schema", "metrics_schema", "dm_operator"}
)


class _Matcher:
    def __init__(self, match: TableMatch, field: str) -> None:
        self.schema = _name_test(match.schema_, f"{field}.schema")
        self.table = _name_test(match.table, f"{field}.table")
        self.whole_schema = match.table == "*"

    def __call__(self, name: TableName) -> bool:
        # A pattern for some tables must not catch the database by matching "".
        table = self.table(name.table) if name.table else self.whole_schema
        return bool(table and self.schema(name.schema))


class Router:
    """One source's view of the rules. Raises `Problem` if any rule, for any source, is invalid."""

    def __init__(self, config: TaskConfig, source_name: str) -> None:
        names = frozenset(config.source_names)
        self._source_count = len(names)
        self._rules: list[tuple[_Matcher, TableRule]] = []
        for index, rule in enumerate(config.tables):
            _check_rule(rule, names, f"spec.tables[{index}]")
            matcher = _Matcher(rule.from_, f"spec.tables[{index}].from")
            if rule.sources is None or source_name in rule.sources:
                self._rules.append((matcher, rule))
        self._exclude = [_Matcher(m, f"spec.exclude[{i}]") for i, m in enumerate(config.exclude)]
        self._filters = [
            (
                _Matcher(rule.match, f"spec.filters[{i}].match"),
                frozenset(rule.ignore_events),
                [_regex(p, f"spec.filters[{i}].ignoreSQL", re.I) for p in rule.ignore_sql],
            )
            for i, rule in enumerate(config.filters)
        ]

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

    def fans_in(self, name: TableName) -> bool:
        """Whether the table's rule can send other tables to the same named target."""
        rule = self._rule_for(name)
        if rule is None or rule.to.table is None:
            return False
        return (
            (len(set(rule.sources)) if rule.sources else self._source_count) > 1
            or _is_pattern(rule.from_.table)
            or (_is_pattern(rule.from_.schema_) and rule.to.schema_ is not None)
        )

    def ignores(self, name: TableName, kind: EventKind) -> bool:
        """A table part of "" means a statement on the database itself."""
        return any(kind in kinds and matches(name) for matches, kinds, _ in self._filters)

    def ignores_sql(self, name: TableName, sql: str) -> bool:
        return any(
            matches(name) and any(pattern.search(sql) for pattern in patterns)
            for matches, _, patterns in self._filters
        )

    def _left_out(self, name: TableName) -> bool:
        return name.schema.lower() in SYSTEM_SCHEMAS or any(m(name) for m in self._exclude)

    def _rule_for(self, name: TableName) -> TableRule | None:
        if self._left_out(name):
            return None
        return next((rule for matches, rule in self._rules if matches(name)), None)


def check_rules(config: TaskConfig) -> None:
    """Raise `Problem` for what a schema can't see: bad regexes and references between lists."""
    Router(config, "")


def _check_rule(rule: TableRule, sources: frozenset[str], field: str) -> None:
    if unknown := [name for name in rule.sources or () if name not in sources]:
        raise Problem(
            "InvalidSpec",
            f"{field}.sources names {', '.join(unknown)}, which spec.sources does not list. "
            "Add it there, or take it out of the rule.",
        )
    if (rule.to.schema_ or "").lower() in SYSTEM_SCHEMAS:
        raise Problem(
            "InvalidSpec",
            f"{field}.to.schema is the system schema {rule.to.schema_}. Choose another schema.",
        )


def _is_pattern(text: str) -> bool:
    return text.startswith("~") or any(special in text for special in "*?[")


def _name_test(pattern: str, field: str) -> Callable[[str], object]:
    if pattern.startswith("~"):
        return _regex(pattern[1:], field).search
    if _is_pattern(pattern):
        return re.compile(fnmatch.translate(pattern)).match
    return pattern.__eq__


def _regex(pattern: str, field: str, flags: int = 0) -> re.Pattern[str]:
    try:
        return re.compile(pattern, flags)
    except (re.error, OverflowError, RecursionError) as error:
        raise Problem(
            "InvalidSpec",
            f"{field}: {pattern!r} is not a valid regular expression ({error}). Correct it.",
        ) from None
