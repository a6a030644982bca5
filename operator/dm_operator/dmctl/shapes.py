"""DM's extractors and expression filters, as a rule's `columns` and `where`."""

import glob
import re
from collections.abc import Collection, Mapping
from typing import Any

from dm_operator.api.matching import Matcher
from dm_operator.api.rules import TableMatch
from dm_operator.dmctl.files import ExpressionFilter, RouteRule
from dm_operator.dmctl.notes import Notes
from dm_operator.mysql.names import TableName

_WHOLE_NAME = re.compile(r"\^?\(\.[*+]\)\$?")
_TYPES = {"table": "VARCHAR(64)", "schema": "VARCHAR(64)", "source": "VARCHAR(253)"}


def added_columns(route: RouteRule, where: str, notes: Notes) -> list[dict[str, str]]:
    found = []
    for kind, sql_type in _TYPES.items():
        if (extractor := getattr(route, f"extract_{kind}")) is None:
            continue
        column = {"name": extractor.target_column, "type": sql_type, "value": f"{{{kind}}}"}
        if _WHOLE_NAME.fullmatch(regex := getattr(extractor, f"{kind}_regexp")):
            found.append(column)
        else:
            notes.refuse(
                f"{where}.extract-{kind}",
                f"DM stores what {regex!r} captures of the {kind}'s name, and columns.add stores "
                "the whole name. If that will do, change the expression to (.*).",
            )
    return found


def with_conditions(
    rules: list[dict[str, Any]], filters: Mapping[str, ExpressionFilter], notes: Notes
) -> list[dict[str, Any]]:
    """Each filtered table gets a rule of its own, ahead of the one that selects it."""
    by_table: dict[TableName, dict[str, ExpressionFilter]] = {}
    for label, its in filters.items():
        by_table.setdefault(TableName(its.schema_, its.table), {})[label] = its
    first = []
    for name, its_filters in by_table.items():
        where = f"expression-filter.{next(iter(its_filters))}"
        chosen = (r for r in rules if Matcher(TableMatch.parse(r["from"]), "")(name))
        if (text := _condition(where, its_filters.values(), notes)) and (
            rule := next(chosen, None)
        ):
            match = {"schema": glob.escape(name.schema), "table": glob.escape(name.table)}
            first.append({**rule, "from": match, "where": text})
    return [*first, *rules]


def _condition(where: str, filters: Collection[ExpressionFilter], notes: Notes) -> str | None:
    inserts = [its.insert_value_expr for its in filters if its.insert_value_expr]
    others = {
        text
        for its in filters
        for text in (its.update_old_value_expr, its.update_new_value_expr, its.delete_value_expr)
    }
    if not inserts or others - {"", *inserts}:
        notes.refuse(
            where,
            "DM skips single updates or deletes here, and leaves their rows as they were. A where "
            "keeps whole rows in or out of the target, which only matches a filter that has one "
            "expression for inserts and for all else. Remove it, or keep this task on DM.",
        )
        return None
    text = " AND ".join(f"({each}) IS NOT TRUE" for each in dict.fromkeys(inserts))
    notes.warn(
        where,
        f"this becomes where: {text}. Unlike DM's filter, that also applies to the first copy, "
        "inserts a row that an update moves in, and deletes one that an update moves out.",
    )
    return text
